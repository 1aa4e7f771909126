import pytest
import torch

from palm_lightning.evaluation.metrics.locating import average_precision, frame_metrics, miss_rate_curve


def boxes(centres, labels, scores=None):
    centres = torch.tensor(centres).float().view(-1, 2)
    found = {"boxes": torch.cat([centres - 20, centres + 20], 1), "labels": torch.tensor(labels, dtype=torch.long)}
    return found if scores is None else found | {"scores": torch.tensor(scores)}


def test_errors_are_in_l_and_failed_scans_are_misses():
    true = torch.tensor([[[0.0, 0], [100, 0]]] * 4 + [[[torch.nan] * 2] * 2] * 2)
    found = true.nan_to_num() + torch.tensor([[[3.0, 4], [0, 10]]])
    metrics = frame_metrics(found, torch.tensor([1, 1, 1, 0, 1, 0]).bool(), true)
    expected = {
        "median_error_a": 0.05,
        "median_error": 0.1,
        "within_0.15": 0.75,
        "failed_scans": 0.25,
        "false_scans": 0.5,
    }
    assert {key: metrics[key] for key in expected} == pytest.approx(expected)


def test_ap_and_lamr_of_a_worked_example():
    # By confidence, class 0 has a hit, a second box on the same gap, and a hit. Two of its four gaps are missed.
    true = [boxes([[50, 50], [150, 50], [100, 150]], [0, 0, 1])] * 2
    found = [
        boxes([[52, 50], [50, 53], [100, 150]], [0, 0, 1], [0.9, 0.8, 0.9]),
        boxes([[150, 55], [100, 150]], [0, 1], [0.7, 0.9]),
    ]
    precision = average_precision(found, true)
    assert precision["ap_palm_center"] == pytest.approx(1)
    assert precision["ap_double_finger_gap"] == pytest.approx((26 + 25 * 2 / 3) / 101, abs=1e-4)
    # Six of the nine FPPI values lie below the one false positive in two images.
    assert miss_rate_curve(found, true, 0, delta=10)["lamr"] == pytest.approx((0.75**6 * 0.5**3) ** (1 / 9))
    assert miss_rate_curve(found, true, 0, delta=1)["lamr"] == 1
