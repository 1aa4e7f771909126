import itertools

import numpy as np
import pytest
import torch
import torchvision.transforms.v2.functional as reference
from helpers import gaps_alone
from scipy.stats import ks_2samp
from torchvision.transforms import InterpolationMode, RandomResizedCrop

from palm_lightning import transforms as augment
from palm_lightning.geometry import Roi, frame_of, warp
from palm_lightning.transforms import ColourCast, Draws, camera, colour, crops
from palm_lightning.transforms.views import Views


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def draws(count):
    return Draws(torch.rand(count, 512))


def assert_each(ours, expected, tolerance=2e-4):
    torch.testing.assert_close(ours, torch.stack(list(expected)), atol=tolerance, rtol=0)


@pytest.mark.parametrize("size", [17, 40, 64])
def test_resize_and_resized_crop(size):
    images = torch.rand(6, 3, 40, 40)
    corner, extent = augment.RandomResizedCrop(224, (0.3, 1.2), (0.75, 1.25)).boxes(40, draws(6))
    boxes = torch.cat([corner, extent], 1).long().tolist()
    assert_each(
        crops.resized_crop(images, corner, extent, size),
        (reference.resized_crop(image, *box, [size, size]) for image, box in zip(images, boxes)),
    )
    assert_each(augment.Resize(size)(images, draws(6)), reference.resize(images, [size, size]))


@pytest.mark.parametrize("reach", [(0.9, 1.1), (0.75, 1.25)])
def test_crops_are_drawn_as_torchvision_draws_them(reach):
    ours = torch.cat(augment.RandomResizedCrop(224, reach, reach).boxes(128, draws(3000)), 1).numpy()
    theirs = np.array([RandomResizedCrop.get_params(torch.empty(1, 128, 128), reach, reach) for _ in range(3000)])
    assert ks_2samp(ours, theirs).statistic.max() < 0.045


def test_random_crop_reaches_every_position():
    images = torch.arange(36.0).view(1, 1, 6, 6).expand(200, -1, -1, -1)
    cut = augment.RandomCrop(4)(images, draws(200))
    corners = [divmod(int(value), 6) for value in cut[:, 0, 0, 0]]
    assert_each(cut, (reference.crop(images[0], *corner, 4, 4) for corner in corners))
    assert len(set(corners)) == 9


def test_affine():
    images = torch.rand(5, 3, 33, 33)
    parameters = (torch.randn(5) * 20, torch.randint(-4, 5, (5, 2)).float(), torch.rand(5) + 0.5, torch.randn(5) * 10)
    expected = (
        reference.affine(image, angle, shift, scale, [shear, 0], InterpolationMode.BILINEAR)
        for image, angle, shift, scale, shear in zip(images, *(values.tolist() for values in parameters))
    )
    assert_each(crops.affine(images, *parameters), expected)


@pytest.mark.parametrize("channels", [1, 3])
def test_colour_jitter_in_all_24_orders(channels):
    images, orders = torch.rand(24, channels, 9, 9), torch.tensor(list(itertools.permutations(range(4))))
    factors = torch.cat([torch.rand(24, 3) + 0.5, torch.rand(24, 1) - 0.5], 1)
    steps = (reference.adjust_brightness, reference.adjust_contrast, reference.adjust_saturation, reference.adjust_hue)

    def one(image, values, order):
        for step in order:
            image = steps[step](image, values[step])
        return image

    assert_each(colour.jitter(images, factors, orders), map(one, images, factors.tolist(), orders.tolist()))


def test_flip_grey_and_blur():
    images, sigmas = torch.rand(4, 3, 12, 12), torch.tensor([0.3, 0.7, 1.0, 1.5])
    assert_each(augment.RandomHorizontalFlip(1)(images, draws(4)), reference.horizontal_flip(images))
    assert_each(augment.RandomGrayscale(1)(images, draws(4)), reference.rgb_to_grayscale(images, 3))
    assert_each(
        camera.gaussian_blur(images, sigmas, 3),
        (reference.gaussian_blur(image, [7, 7], [float(s)]) for image, s in zip(images, sigmas)),
    )


def test_noise_has_torchvisions_distribution():
    images = torch.full((8, 3, 32, 32), 0.5)
    as_theirs = augment.GaussianNoise(0.02, 0.1)(images, draws(8)) - images
    assert (as_theirs.mean(), as_theirs.std()) == pytest.approx((0.02, 0.1), rel=0.15)
    ours = augment.GaussianNoise(mean=7, variance=0.1)(images, draws(8))
    assert ks_2samp(ours.ravel(), reference.gaussian_noise(images, 7 / 255, 0.1**0.5 / 255).ravel()).statistic < 0.02


def test_a_bend_of_nothing_changes_nothing():
    images = torch.rand(2, 1, 16, 16)
    assert_each(augment.Bend(16, 0, 0, 0, 0, 0)(images, draws(2)), images)


@pytest.mark.parametrize(
    "operation",
    [
        augment.Bend(24),
        augment.ColorJitter(0.2, 0.2, 0.2, 0.1),
        augment.Defocus(p=1),
        augment.GaussianNoise(variance=9),
        augment.RandomAffine(5, 0.1),
        augment.RandomCrop(16),
        augment.RandomHorizontalFlip(),
        augment.RandomResizedCrop(24, (0.5, 1), (0.8, 1.2)),
        augment.Shading(),
    ],
    ids=lambda operation: type(operation).__name__,
)
def test_each_sample_has_its_own_parameters_whatever_its_batch(operation):
    images, pool = torch.rand(1, 3, 24, 24).repeat(8, 1, 1, 1), torch.rand(8, 512)
    together = operation(images, Draws(pool))
    assert not torch.allclose(together, together[:1], atol=1e-3)
    assert_each(together[5:], operation(images[5:], Draws(pool[5:])))


@pytest.mark.parametrize("viewing", [Views((0.1, 0.15), close_up=0.3), Views((0.1, 0.15), close_up=0.3, widest=1.5)])
def test_views_move_the_points_with_the_pixels_through_the_full_circle(viewing):
    gaps = torch.tensor([[40.0, 33], [60, 27], [80, 33]]).expand(64, -1, -1)
    images = torch.zeros(64, 3, 128, 128, dtype=torch.uint8)
    images[:, 0, 26:29, 59:62] = images[:, 1, 64:67, 59:62] = 255  # the middle gap and the ROI's centre
    labels = gaps_alone(gaps)
    labels.landmarks[:, 3:8:2] = gaps
    views, labels = viewing(images, torch.full((64, 2), 128.0), labels, 160, Roi(0.6, 5), draws(64))
    moved = labels.gaps
    # A mirror reverses the gaps. The landmarks keep their names.
    mirrored = (labels.landmarks[:, 3] != moved[:, 0]).any(1)
    assert 16 < mirrored.sum() < 48
    assert torch.equal(labels.landmarks[:, 3:8:2], torch.where(mirrored[:, None, None], moved.flip(1), moved))
    steps = torch.arange(160.0)
    spots = (
        torch.stack([(views.sum(2) * steps).sum(2), (views.sum(3) * steps).sum(2)], -1) / views.sum((2, 3))[..., None]
    )
    assert (spots[:, 0] - moved[:, 1]).abs().max() < 0.3
    centres = Roi().corners(frame_of(moved)).mean(1)
    in_view = ((centres > 10) & (centres < 150)).all(1)
    assert (spots[:, 1] - centres)[in_view].norm(dim=1).max() < 8  # on the palm's side, mirrored or not
    assert len({tuple(signs) for signs in (moved[:, 2] > moved[:, 0]).tolist()}) == 4


def test_a_cut_view_loses_the_fingers_and_keeps_the_palms_centre():
    white, gaps = (
        torch.full((64, 3, 256, 256), 255, dtype=torch.uint8),
        torch.tensor([[108.0, 103], [128, 97], [148, 103]]),
    )
    batch = white, torch.full((64, 2), 256.0), gaps_alone(gaps.expand(64, -1, -1)), 96, Roi(0.6, 5), draws(64)
    views, labels = Views(close_up=1, cut=1)(*batch)
    palm, fingers = (
        Roi(offset, side, 16).transform(frame_of(labels.gaps)) for offset, side in ((1.5, 1.5), (-1.2, 0.3))
    )
    assert warp(views, palm, 16).min() > 0.99
    assert 0.4 < (warp(views, fingers, 16).mean((1, 2, 3)) < 0.5).float().mean() < 0.9


def test_a_colour_cast_with_no_reach_changes_nothing_and_one_in_exposure_is_a_gain():
    images = 0.1 + torch.rand(6, 3, 8, 8) / 3
    torch.testing.assert_close(ColourCast(0, 0, 0, 0)(images, draws(6)), images)
    gains = (ColourCast(0.5, 0, 0, 0)(images, draws(6)) / images).flatten(1)
    assert gains.std(1).max() < 1e-4 < gains[:, 0].std() and gains.log().abs().max() <= 0.5


def test_clutter_replaces_a_plain_background_and_spares_the_skin():
    images = torch.full((4, 3, 96, 96), 250, dtype=torch.uint8)
    images[:, :, 20:76, 20:76] = torch.tensor([220, 170, 150])[:, None, None]
    batch, pool = (
        (
            images,
            torch.full((4, 2), 96.0),
            gaps_alone(torch.tensor([[[33.0, 40], [48, 36], [63, 40]]] * 4)),
            64,
            Roi(0.6, 5),
        ),
        torch.rand(4, 512),
    )
    pool[:] = pool[:, :1]  # the same draws for the geometry, however many the clutter takes
    plain, cluttered = (Views(close_up=1, clutter=share)(*batch, Draws(pool))[0] for share in (0, 1))
    changed = (plain - cluttered).abs().amax(1) > 0.02
    assert not changed[(plain[:, 0] - plain[:, 2]) > 0.25].any()
    assert changed[plain[:, 2] > 0.97].float().mean() > 0.9
