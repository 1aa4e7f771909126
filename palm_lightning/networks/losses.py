"""The verifier's losses, from pytorch-metric-learning or by class path."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch.nn.functional as F
from pytorch_metric_learning.losses import ArcFaceLoss, CosFaceLoss
from torch import Tensor, nn

from palm_lightning.errors import InputError
from palm_lightning.specs import find_class
from palm_lightning.transforms import Draws


class ViewLoss(nn.Module, ABC):
    """A loss that makes its own views of the ROIs and runs the network on them, in place of using labels."""

    @abstractmethod
    def forward(self, rois: Tensor, draws: Draws, describe: Callable[[Tensor], Tensor]) -> Tensor: ...


def build_loss(name: str, options: dict[str, Any], num_classes: int, outputs: Tensor) -> nn.Module:
    """`outputs` are an example of the backbone's. Losses that keep a weight for each palm are told the two sizes."""
    loss = find_class(name if "." in name else f"pytorch_metric_learning.losses.{name}", nn.Module)
    if not isinstance(outputs, Tensor) or (outputs.ndim != 2 and not issubclass(loss, ViewLoss)):
        raise InputError(f"{name} needs a backbone that returns one tensor of N×D embeddings.")
    accepted = {parameter for base in loss.__mro__ for parameter in inspect.signature(base.__init__).parameters}  # type: ignore[misc]
    sizes = {"num_classes": num_classes, "embedding_size": outputs.shape[-1]}
    try:
        return loss(**{key: size for key, size in sizes.items() if key in accepted}, **options)
    except TypeError as error:
        raise InputError(f"{name} doesn't take the loss_args {options}: {error}.") from error


def apply_loss(loss: nn.Module, embeddings: Tensor, labels: Tensor) -> Tensor:
    if type(loss) not in (ArcFaceLoss, CosFaceLoss):
        return loss(embeddings, labels)
    # The library's own margin, without its masked indexing, which makes a GPU wait for the host.
    margin: Any = loss
    cosines = margin.get_cosine(embeddings)
    lowered = margin.modify_cosine_of_target_classes(cosines.gather(1, labels[:, None]))
    return F.cross_entropy(cosines.scatter(1, labels[:, None], lowered) * margin.scale, labels)
