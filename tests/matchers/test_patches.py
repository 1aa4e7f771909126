import itertools

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from palm_lightning.data.synthetic.palms import render_palm
from palm_lightning.matchers.codes import Bocv
from palm_lightning.matchers.patches import PatchMatcher
from palm_lightning.networks import PatchNet, patches
from palm_lightning.networks.patch_loss import PatchLoss
from palm_lightning.transforms import Bend, Draws

ROIS = (
    torch.from_numpy(np.stack([render_palm(2, palm, 0, shot) for shot in (0, 1) for palm in range(12)])).permute(
        0, 3, 1, 2
    )
    / 255
)


@pytest.fixture
def network():
    torch.manual_seed(0)
    return PatchNet(pretrained=False).eval()


def literal(probe, enrolled, reach=4):
    padded, inside = (np.pad(part, [(reach, reach)] * 2 + [(0, 0)]) for part in (probe, np.ones_like(probe)))

    def patch(top, left, down, right):
        moved = np.s_[top + reach + down : top + reach + down + 8, left + reach + right : left + reach + right + 8]
        return (padded[moved] * enrolled[top : top + 8, left : left + 8]).sum() / np.sqrt(384 * inside[moved].sum())

    def square(*values):
        return list(itertools.product(values, repeat=2))

    def quarter(top, left, down, right):
        return sum(
            max(patch(top + y, left + x, down + dy, right + dx) for dy, dx in square(-1, 0, 1)) for y, x in square(0, 8)
        )

    return sum(max(quarter(y, x, *shift) for shift in square(*range(-3, 4))) for y, x in square(0, 16)) / 16


def zoomed(codes, scale):
    """About the middle of AB, which is 0.5 L above an ROI of 2.5 L."""
    matrix = np.array([[scale, 0, 15.5 * (1 - scale)], [0, scale, (-6.4 - 0.5) * (1 - scale)]])
    x, y = cv2.transform(np.mgrid[:32, :32][::-1].transpose(1, 2, 0).astype(float), matrix).transpose(2, 0, 1)
    grid = torch.from_numpy((np.stack([x, y], -1) + 0.5) / 16 - 1)[None]
    planes = F.grid_sample(torch.from_numpy(codes).permute(2, 0, 1)[None], grid, "bicubic", align_corners=False)
    return planes[0].permute(1, 2, 0).numpy()


@pytest.mark.parametrize("blocked", [True, False])
def test_the_score_equals_its_definition(network, monkeypatch, blocked):
    monkeypatch.setattr(patches, "eager_on_cpu", lambda _: blocked)
    matcher = PatchMatcher(network, zoom=1.2, embedding_weight=0.25)
    templates = matcher.encode(ROIS[[0, 1, 2, 3, 4, 12]])
    scores, codes = (matcher.score(templates, templates[:2]), templates[:, 512:].view(6, 32, 32, 6).numpy() / 127)
    for probe, enrolled in [(5, 0), (2, 1)]:
        cosine = F.cosine_similarity(templates[probe, :512].float(), templates[enrolled, :512].float(), dim=0)
        assert scores[probe, enrolled].item() == pytest.approx(
            0.75 * max(literal(zoomed(codes[probe], scale), codes[enrolled]) for scale in (1 / 1.2, 1, 1.2))
            + 0.25 * cosine.item(),
            abs=1e-5,
        )


def test_it_is_small_and_follows_a_bent_palm_better_than_a_rigid_code(network):
    bent, separations = Bend(degrees=8, zoom=0.1, flex=0.02)(ROIS[12:], Draws(torch.rand(12, 512))), []
    for matcher in (Bocv(), PatchMatcher(network, embedding_weight=0)):
        templates = matcher.encode(bent)
        scores = matcher.score(templates, matcher.encode(ROIS[:12]))
        impostors = scores[~torch.eye(12, dtype=torch.bool)]
        separations.append((scores.diagonal().mean() - impostors.mean()) / impostors.std())
    assert separations[1] > 1.3 * separations[0]
    assert templates[0].nbytes <= 8192 and sum(weights.numel() for weights in network.parameters()) <= 5e6


def test_the_loss_trains_the_filters_once_it_has_seen_a_palm(network):
    loss, labels, gradients = PatchLoss(12, 512 + 6144), torch.arange(12), []
    for rois in ROIS.split(12):
        gradients += torch.autograd.grad(loss(network(network.fit_input(rois)), labels), network.codes.change)
    assert not gradients[0].any() and gradients[1].isfinite().all() and gradients[1].any()
