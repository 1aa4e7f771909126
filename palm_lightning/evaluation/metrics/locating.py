"""How well a locator finds the palm (DeepMPV+, section 5.3)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics.detection import MeanAveragePrecision

from palm_lightning.geometry import frame_error

CLASSES = ("double_finger_gap", "palm_center")
DELTA = 10 / 416  # the paper's limit for a correct point, as a share of the input's side
TOLERANCE = 0.15  # in L


def frame_metrics(found: Tensor, accepted: Tensor, true: Tensor) -> dict[str, Any]:
    """Errors in L over the photos with a hand, where a failed scan counts as a miss.

    `true` frames are NaN for photos with no hand, and accepting one of those is a false scan.
    """
    has_hand = true.isfinite().all(2).all(1)
    errors = frame_error(found[has_hand], true[has_hand])
    errors[~accepted[has_hand]] = torch.inf
    worse = errors.amax(1)

    def median(values: Tensor) -> float | None:
        middle = np.median(values.numpy()) if len(values) else np.inf
        return float(middle) if np.isfinite(middle) else None

    def share(flags: Tensor) -> float | None:
        return float(flags.float().mean()) if len(flags) else None

    return {
        "photos": int(has_hand.sum()),
        "median_error": median(worse),
        "median_error_a": median(errors[:, 0]),
        "median_error_b": median(errors[:, 1]),
        "capped_mean_error": share(worse.clamp(max=0.5)),  # moves with both precision and misses
        "within_0.15": share(worse <= TOLERANCE),
        "failed_scans": share(~accepted[has_hand]),
        "false_scans": share(accepted[~has_hand]),
    }


def average_precision(found: list[dict[str, Tensor]], true: list[dict[str, Tensor]]) -> dict[str, float]:
    """At an overlap of 0.5, as in PASCAL VOC."""
    metric = MeanAveragePrecision(
        iou_thresholds=[0.5], extended_summary=True, backend="faster_coco_eval", sync_on_compute=False
    )
    metric.update(found, true)
    precision = metric.compute()["precision"][0, :, :, 0, -1].clamp(min=0).mean(0).tolist()
    return {f"ap_{name}": value for name, value in zip(CLASSES, precision)} | {"map": float(np.mean(precision))}


def miss_rate_curve(
    found: list[dict[str, Tensor]], true: list[dict[str, Tensor]], label: int, delta: float
) -> dict[str, Any]:
    """Miss rate against false positives per image, and its log-average from 1e-3 to 10 (LAMR).

    A box is right if its centre is within `delta` of a true one that no surer box has claimed.
    """
    scores, hits, total = [], [], 0
    for detections, truth in zip(found, true):
        targets = _centres(truth, label)
        total += len(targets)
        confidences = detections["scores"][detections["labels"] == label].numpy()
        for centre, score in sorted(zip(_centres(detections, label), confidences), key=lambda pair: -pair[1]):
            distances = np.linalg.norm(targets - centre, axis=1)
            hits.append(bool((distances < delta).any()))
            scores.append(score)
            if hits[-1]:
                targets = np.delete(targets, distances.argmin(), axis=0)
    right = np.array(hits, bool)[np.argsort(-np.array(scores), kind="stable")]
    fppi = np.append(0, (~right).cumsum()) / len(found)
    missed = 1 - np.append(0, right.cumsum()) / max(total, 1)
    at_nine = missed[np.searchsorted(fppi, np.logspace(-3, 1, 9), side="right") - 1]
    corners = np.append(True, right)
    corners[-1] = True
    return {
        "lamr": float(np.exp(np.log(np.maximum(at_nine, 1e-10)).mean())),
        "fppi": fppi[corners].tolist(),
        "miss_rate": missed[corners].tolist(),
    }


def _centres(boxes: dict[str, Tensor], label: int) -> np.ndarray:
    return boxes["boxes"][boxes["labels"] == label].view(-1, 2, 2).mean(1).numpy()
