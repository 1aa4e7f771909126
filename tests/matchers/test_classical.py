"""Each fast matcher against a slow, literal version of its formulas."""

import itertools

import numpy as np
import pytest
import torch
from scipy.ndimage import correlate
from sklearn.metrics.pairwise import additive_chi2_kernel

from palm_lightning.data.synthetic.palms import render_palm
from palm_lightning.matchers import codes, ddbc
from palm_lightning.matchers.codes import Bocv, CompCode, OrdinalCode
from palm_lightning.matchers.ddbc import Ddbc

Y, X = np.mgrid[-17:18, -17:18]
PALMS = [0, 0, 0, 1, 1, 2, 3, 3]
ROIS = np.stack([render_palm(1, palm, 0, shot).mean(2) / 255 for shot, palm in enumerate(PALMS)])


def gabor(angle):
    wave = np.cos(2 * np.pi * 0.0916 * (X * np.cos(angle) + Y * np.sin(angle)))
    kernel = np.exp(-(X**2 + Y**2) / (2 * 5.6179**2)) / (2 * np.pi * 5.6179**2) * wave
    return kernel - kernel.mean()


def lobe(angle):
    along, across = X * np.cos(angle) + Y * np.sin(angle), Y * np.cos(angle) - X * np.sin(angle)
    kernel = np.exp(-((along / 7) ** 2 + (across / 2) ** 2) / 2)
    return kernel / kernel.sum()


def filtered(image, kernels):
    return np.stack([correlate(image, kernel, mode="nearest") for kernel in kernels])


GABORS = [gabor(step * np.pi / 6) for step in range(6)]
ORDINALS = [lobe(step * np.pi / 6) - lobe(step * np.pi / 6 + np.pi / 2) for step in range(3)]


def hamming(first, second):
    return ((first < 0) != (second < 0)).mean()


def angular(first, second):
    steps = abs(first.argmin(0) - second.argmin(0))
    return np.minimum(steps, 6 - steps).mean() / 3


@pytest.mark.parametrize(
    ("matcher", "kernels", "distance"),
    [(Bocv(), GABORS, hamming), (CompCode(), GABORS, angular), (OrdinalCode(), ORDINALS, hamming)],
)
def test_direction_codes(matcher, kernels, distance):
    maps = [filtered(roi, kernels)[:, ::4, ::4] for roi in ROIS[:4]]

    def overlap(planes, down, right):
        return planes[:, max(0, down) : 32 + min(0, down), max(0, right) : 32 + min(0, right)]

    shifts = list(itertools.product(range(-2, 3), repeat=2))
    expected = [
        [1 - 2 * min(distance(overlap(a, y, x), overlap(b, -y, -x)) for y, x in shifts) for b in maps] for a in maps
    ]
    templates = matcher.encode(torch.from_numpy(ROIS[:4, None]).float())
    np.testing.assert_allclose(matcher.score(templates, templates), expected, atol=1e-3)


@pytest.mark.parametrize(("bits", "reach"), [(6, 0), (6, 2), (3, 8)])
def test_the_cpu_kernel_equals_the_matrix_products(bits, reach):
    probes, gallery = (
        torch.randint(2, (40, bits, 32, 32), generator=torch.manual_seed(0)).to(torch.int8) * 2 - 1
    ).split([33, 7])
    torch.testing.assert_close(Bocv(reach).score(probes, gallery), codes.best_agreement(probes, gallery, reach))


@pytest.mark.parametrize("literal", [True, False])
def test_ddbc(literal):
    images = ROIS[:, ::2, ::2]
    responses = np.stack([filtered(image, [gabor(step * np.pi / 12) for step in range(12)]) for image in images])
    vectors = (responses - np.roll(responses, 1, axis=1)).reshape(8, 12, -1)
    same = np.equal.outer(PALMS, PALMS)
    genuine, impostor = same & ~np.eye(8, dtype=bool), ~same
    if not literal:
        genuine, impostor = (partners / partners.sum(1, keepdims=True).clip(1) for partners in (genuine, impostor))
    centred = vectors - vectors.mean((0, 2), keepdims=True)
    q = sum(x @ x.T for x in centred)
    for i, j in itertools.product(range(8), repeat=2):
        q += 0.1 * (float(genuine[i, j]) - float(impostor[i, j])) * vectors[i] @ vectors[j].T
    directions = np.linalg.eigh(q + q.T).eigenvectors[:, ::-1]
    projection = directions[:, abs(directions.sum(0)) < 1][:, :6]

    matcher, rois = Ddbc(6, literal), torch.from_numpy(images[:, None]).float()
    matcher.learn(zip(rois.split(2), torch.tensor(PALMS).split(2)))
    agreement = (projection * matcher.projection.numpy()).sum(0)
    np.testing.assert_allclose(abs(agreement), 1, atol=1e-3)

    values = sum(
        ((vectors.swapaxes(1, 2) @ (projection * np.sign(agreement)))[..., bit] > 0) << bit for bit in range(6)
    ).reshape(8, 64, 64)
    corners = list(itertools.product(range(0, 64, 16), repeat=2))
    histograms = (
        np.array(
            [
                np.concatenate([np.bincount(v[y : y + 16, x : x + 16].ravel(), minlength=64) for y, x in corners])
                for v in values
            ]
        )
        / 4096
    )
    templates = matcher.encode(rois)
    assert abs(templates.numpy() - histograms).sum(1).max() < 0.01
    np.testing.assert_allclose(matcher.score(templates, templates), 1 + additive_chi2_kernel(histograms) / 2, atol=2e-3)
    np.testing.assert_allclose(
        ddbc.chi_squared(templates, templates), -additive_chi2_kernel(templates.numpy()), atol=1e-5
    )
