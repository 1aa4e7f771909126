"""A weighted sum of matchers."""

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import expit, log_expit
from torch import Tensor, nn

from palm_lightning.data.people import merge_people
from palm_lightning.errors import InputError
from palm_lightning.interfaces import Matcher

# Good matchers separate a small validation set perfectly, and would then get arbitrary weights.
_RIDGE = 1e-3
MAX_CALIBRATION_IMAGES = 2000


class Fusion(Matcher):
    """Each part's score counts in standard deviations of its impostor scores. Calibrate it before use."""

    weights: Tensor
    offset: Tensor

    def __init__(self, parts: list[Matcher]) -> None:
        super().__init__()
        self.matchers, self.parts = parts, nn.ModuleList(parts)
        self.trained_on = merge_people(part.trained_on for part in parts)
        self.discounts_poor_skin = all(part.discounts_poor_skin for part in parts)
        self.register_buffer("weights", torch.ones(len(parts)))
        self.register_buffer("offset", torch.zeros(()))
        self.blanks: list[Tensor] = []  # an empty batch of each part's templates, for its shape and type

    def encode(self, rois: Tensor) -> Tensor:
        return self.join([part.encode(rois) for part in self.matchers])

    def join(self, templates: list[Tensor]) -> Tensor:
        self.blanks = [part[:0] for part in templates]
        return torch.cat([part.flatten(1).float() for part in templates], dim=1)

    def score(self, probes: Tensor, gallery: Tensor) -> Tensor:
        return self._part_scores(probes, gallery) @ self.weights + self.offset

    def _part_scores(self, probes: Tensor, gallery: Tensor) -> Tensor:
        return torch.stack(
            [part.score(*pair) for part, *pair in zip(self.matchers, self._split(probes), self._split(gallery))], dim=-1
        )

    def _split(self, templates: Tensor) -> list[Tensor]:
        parts = templates.split([blank.shape[1:].numel() for blank in self.blanks], dim=1)
        return [part.unflatten(1, blank.shape[1:]).to(blank.dtype) for part, blank in zip(parts, self.blanks)]

    def calibrate(self, templates: Tensor, palms: np.ndarray) -> None:
        """Logistic regression on all pairs of validation people, with no negative weight."""
        templates, palms = templates[:MAX_CALIBRATION_IMAGES], palms[:MAX_CALIBRATION_IMAGES]
        pairs = np.triu_indices(len(palms), 1)
        scores = self._part_scores(templates, templates).cpu().numpy()[pairs].astype(np.float64)
        genuine = palms[pairs[0]] == palms[pairs[1]]
        if genuine.all() or not genuine.any():
            raise InputError("Fusion is calibrated on validation people, and they give no genuine or no impostor pair.")
        mean, spread = scores[~genuine].mean(0), scores[~genuine].std(0) + 1e-9
        signed = np.c_[(scores - mean) / spread, np.ones(len(scores))] * np.where(genuine, 1, -1)[:, None]
        share = np.where(genuine, 0.5 / genuine.sum(), 0.5 / (~genuine).sum())

        def cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
            margins, slopes = signed @ weights, np.append(weights[:-1], 0)
            gradient = -(share * expit(-margins)) @ signed + 2 * _RIDGE * slopes
            return -share @ log_expit(margins) + _RIDGE * slopes @ slopes, gradient

        bounds = [(1e-6, None)] * len(mean) + [(None, None)]
        fitted = minimize(cost, np.ones(len(bounds)), jac=True, bounds=bounds).x[:-1]
        weights = fitted / fitted.sum() / spread
        self.weights.copy_(torch.from_numpy(weights))
        self.offset.fill_(-weights @ mean)
