"""A trained network as a matcher (DeepMPV+, Algorithm 2)."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor

from palm_lightning.geometry import Roi
from palm_lightning.interfaces import Matcher
from palm_lightning.networks import Backbone
from palm_lightning.networks.layers import eager_on_cpu


class NetworkMatcher(Matcher):
    """The cosine of two embeddings. Subclass it to match a backbone's output in another way."""

    #: The name of a CPU kernel that gives the same scores, which a bundle may use in place of its graph.
    kernel: str | None = None

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone

    def use_roi(self, roi: Roi) -> None:
        """Is told which square of the palm the ROIs show. Override it if the score depends on that."""

    def settle(self, rois: Callable[[], Tensor]) -> None:
        """Is called before each validation of a run. Override it to measure something on a sample of training ROIs."""

    def encode(self, rois: Tensor) -> Tensor:
        return F.normalize(self.backbone(self.backbone.fit_input(rois)).float())

    def embedding(self, templates: Tensor) -> Tensor:
        """Unit vectors whose dot products are a quick first guess at `score`, for shortlists."""
        return templates

    def score(self, probes: Tensor, gallery: Tensor) -> Tensor:
        return dot_products(probes, gallery)


def dot_products(first: Tensor, second: Tensor) -> Tensor:
    if not eager_on_cpu(first):
        return first @ second.T
    # As a convolution it runs in oneDNN, which is twice as fast on AMD processors as the products' MKL.
    return F.conv2d(first[None, None].permute(0, 3, 1, 2), second[:, :, None, None])[0, :, 0].T
