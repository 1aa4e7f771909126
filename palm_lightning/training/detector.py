"""The detector (DeepMPV+, sections 3.2 and 4.2.1): any network that finds the finger gaps."""

from typing import Any

from torch import Tensor

from palm_lightning.data.augment import Draws
from palm_lightning.data.augment.views import Views
from palm_lightning.data.stream import Batch
from palm_lightning.errors import InputError
from palm_lightning.locators.detector import HandFinder
from palm_lightning.networks import BoxNetwork, DetectorNetwork
from palm_lightning.training.module import PalmModule


class Detector(PalmModule):
    """
    Args:
        network: A keypoint or box network.
        views: How photos are turned, zoomed and cluttered. `augment` then changes their colours.
    """

    kind, data_kind, model_key = "detector", "photos", "finder"

    def __init__(self, network: DetectorNetwork, views: Views | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.finder, self.views = HandFinder(network), views or Views()
        if moving := [type(step).__name__ for step in self.augmentations if step.moves_pixels]:
            raise InputError(f"{moving[0]} would move a detector's pixels away from their points. Use `views`.")

    @property
    def network(self) -> DetectorNetwork:
        return self.finder.network

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        draws = Draws(batch["draws"])
        with self.full_precision():
            views, gaps = self.views(batch["images"], batch["size"], batch["gaps"], self.network.size, draws)
            views = self.network.fit_input(self.augment(views, draws))
        outputs = self.run_network(views)
        with self.full_precision():
            return self.network.loss(outputs, gaps)

    def validation_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        pixels, network, boxes = batch["images"].permute(0, 2, 3, 1), self.network, None
        with self.full_precision():
            gaps, confidence = self.finder(pixels)
            if isinstance(network, BoxNetwork):
                boxes = network.boxes(network(self.finder.whole_view(pixels)[0]))
        return {"gaps": gaps, "confidence": confidence, "boxes": boxes}

    test_step = validation_step

    def predict_step(self, batch: Batch, batch_idx: int) -> Batch:
        with self.full_precision():
            gaps, confidence = self.finder(batch["images"].permute(0, 2, 3, 1))
        return {"row": batch["row"], "gaps": gaps, "confidence": confidence}
