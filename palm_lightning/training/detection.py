"""A detector's figures: errors in L and failed scans, and for box networks AP, miss rate and LAMR."""

from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from palm_lightning.data.stream import Batch
from palm_lightning.evaluation.detection import CLASSES, DELTA, average_precision, frame_metrics, miss_rate_curve
from palm_lightning.evaluation.plots import miss_rate_plot, save_plot
from palm_lightning.geometry import MIN_VISIBLE, Roi, boxes_of, frame_of, rescale
from palm_lightning.training.cluster import gather_objects
from palm_lightning.training.detector import Detector
from palm_lightning.training.measuring import Measuring


class DetectionMeasuring(Measuring):
    def start(self, module: Detector) -> None:
        self.photos: list[dict[str, Any]] = []

    def collect(self, module: Detector, batch: Batch, outputs: dict[str, Any]) -> None:
        found, true = frame_of(outputs["gaps"]).cpu(), batch["gaps"].cpu()
        in_view = Roi().visible_share(found, batch["size"].cpu()) >= MIN_VISIBLE
        accepted = (outputs["confidence"].cpu() >= module.network.threshold) & in_view
        true_boxes = boxes_of(rescale(true, module.network.size / batch["images"].shape[-1]), Roi())
        for index, row in enumerate(batch["row"].tolist()):
            photo = {"row": row, "found": found[index], "accepted": accepted[index], "true": frame_of(true[index])}
            if outputs["boxes"] is not None:
                count = 3 if true[index].isfinite().all() else 0
                kept = outputs["boxes"]["scores"][index] > 0
                photo["boxes"] = {key: value[index, kept].cpu() for key, value in outputs["boxes"].items()}
                photo["true_boxes"] = {"boxes": true_boxes[index, :count], "labels": torch.tensor([0, 0, 1])[:count]}
            self.photos.append(photo)

    def compute(self, module: Detector, split: str, final: bool) -> tuple[dict[str, Any], np.ndarray]:
        everyone = (photo for rank in gather_objects(self.photos) for photo in rank if photo["row"] >= 0)
        photos = sorted(everyone, key=lambda photo: photo["row"])
        metrics = frame_metrics(
            *(torch.stack([photo[key] for photo in photos]) for key in ("found", "accepted", "true"))
        )
        self.merit = (metrics["capped_mean_error"] or 0) + (metrics["false_scans"] or 0) / 2, 0
        if "boxes" in photos[0]:
            found, true = ([photo[key] for photo in photos] for key in ("boxes", "true_boxes"))
            metrics |= average_precision(found, true)
            self.merit = (self.merit[0], -metrics["map"])
            if final:
                delta = DELTA * module.network.size
                curves = {name: miss_rate_curve(found, true, label, delta) for label, name in enumerate(CLASSES)}
                metrics |= {f"lamr_{name}": curve["lamr"] for name, curve in curves.items()} | {"miss_rate": curves}
                if module.trainer.is_global_zero:
                    save_plot(miss_rate_plot(curves), self.results.folder / f"miss-rate-{split}.png")
        return metrics, np.array([photo["row"] for photo in photos])

    def headline(self) -> dict[str, float | None]:
        return {key: value for key, value in self.latest.items() if isinstance(value, float)}

    def plots(self, split: str) -> dict[str, Figure]:
        return {"miss_rate": miss_rate_plot(self.latest["miss_rate"])} if "miss_rate" in self.latest else {}
