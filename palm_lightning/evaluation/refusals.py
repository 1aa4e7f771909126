"""What the check of quality refuses, and the error rates of the ROIs that it lets through."""

from collections import Counter
from typing import Any

import numpy as np

from palm_lightning.errors import InputError
from palm_lightning.evaluation.metrics.comparison import Comparison, rates_of
from palm_lightning.evaluation.metrics.rates import FARS

_RATES = ("eer", "tar_at_far", "threshold_at_far")


def after_refusals(
    comparison: Comparison, rates: dict[str, Any], probe_flaws: np.ndarray, gallery_flaws: np.ndarray
) -> dict[str, Any]:
    """`rates` are those of all pairs. A flaw is empty text where the ROI passes."""
    flaws = probe_flaws.tolist() + ([] if comparison.all_pairs else gallery_flaws.tolist())
    if reasons := Counter(filter(None, flaws)):
        try:
            rates = rates_of(comparison, (probe_flaws == "", gallery_flaws == ""))
        except InputError:  # too few are left to give both kinds of pair
            rates = {"eer": None, "tar_at_far": dict.fromkeys(FARS), "threshold_at_far": dict.fromkeys(FARS)}
    refusals = {"refused": reasons.total() / len(flaws), "reasons": dict(reasons.most_common())}
    return refusals | {key: rates[key] for key in _RATES}
