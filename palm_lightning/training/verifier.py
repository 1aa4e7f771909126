"""The verifier (DeepMPV+, section 3.3): a backbone trained with a metric-learning loss."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from palm_lightning.data.augment import Draws
from palm_lightning.data.augment.colour import grey
from palm_lightning.data.augment.crops import mirror
from palm_lightning.data.stream import Batch
from palm_lightning.matchers.network import NetworkMatcher
from palm_lightning.networks import Backbone
from palm_lightning.networks.layers import dry_run
from palm_lightning.networks.losses import apply_loss, build_loss
from palm_lightning.training.module import PalmModule


class Verifier(PalmModule):
    """
    Args:
        backbone: The network that embeds an ROI.
        loss: A loss of pytorch-metric-learning by name, or any loss(embeddings, labels) by class path.
        loss_args: Its arguments. ArcFaceLoss's margin is in degrees, and CosFaceLoss's is a cosine.
        matcher: How the backbone's outputs are compared, in training's tests and ever after.
        mirror_identities: Mirror half of the samples and count them as new palms, which doubles the identities.
    """

    kind, data_kind, model_key = "verifier", "rois", "matcher"
    classes: Tensor

    def __init__(
        self,
        backbone: Backbone,
        loss: str = "ArcFaceLoss",
        loss_args: dict[str, float | int | bool | str] | None = None,
        matcher: Callable[[Backbone], NetworkMatcher] = NetworkMatcher,
        mirror_identities: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.matcher = matcher(backbone)
        self.loss_name, self.loss_args, self.mirror_identities = loss, loss_args or {}, mirror_identities

    @property
    def network(self) -> Backbone:
        return self.matcher.backbone

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":
            table, self.class_count = self.data.classes
            self.register_buffer("classes", torch.from_numpy(table), persistent=False)
            width = dry_run(self.network, self.network.channels, self.network.size).shape[1]
            # A submodule, so that its class weights are optimised, synchronised and saved.
            self.loss = build_loss(
                self.loss_name, self.loss_args, self.class_count * (1 + self.mirror_identities), width
            )

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        draws, labels = Draws(batch["draws"]), self.classes[batch["set"], batch["palm"]]
        with self.full_precision():
            rois = batch["images"].contiguous() / 255
            if self.network.channels == 1 and all(step.ignores_colour for step in self.augmentations):
                rois = grey(rois)  # a third of the work
            if self.mirror_identities:
                mirrored = draws.chance(0.5)
                rois, labels = mirror(rois, mirrored), labels + self.class_count * mirrored
            rois = self.network.fit_input(self.augment(rois, draws))
        embeddings = self.run_network(rois).float()
        with self.full_precision():  # in bfloat16 the loss would round its class weights for good
            return apply_loss(self.loss, embeddings, labels)

    def forward(self, rois: Tensor) -> Tensor:
        with self.full_precision():  # as when the model is evaluated or shipped
            return self.matcher.encode(rois)

    def validation_step(self, batch: Batch, batch_idx: int) -> Tensor:
        return self(batch["images"] / 255)

    test_step = validation_step

    def predict_step(self, batch: Batch, batch_idx: int) -> Batch:
        return {"row": batch["row"], "templates": self(batch["images"] / 255)}
