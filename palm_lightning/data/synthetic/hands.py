"""Generated photos of whole hands, with known finger gaps."""

import cv2
import numpy as np
from numpy.random import Generator

from palm_lightning.data.synthetic.clutter import clutter
from palm_lightning.data.synthetic.drawing import (
    bezier,
    blur,
    direction,
    fill,
    photograph,
    skin_colour,
    smooth_noise,
    stroke,
)
from palm_lightning.data.synthetic.hand_shape import HandShape, hand_shape
from palm_lightning.data.synthetic.palms import PRINT_ORIGIN, PRINT_SCALE, palm_print

PHOTO_SHAPES = [(288, 384), (384, 288), (384, 384)]
EMPTY_SHARE = 0.12
_SCALE = 36  # the hand is painted at this many pixels per L, then placed in the photo
_ORIGIN = np.array([-5.2, -4.0])
_CANVAS = (13 * _SCALE, 10 * _SCALE)


def render_hand(seed: int, person: int, hand: int, shot: int) -> tuple[np.ndarray, np.ndarray]:
    """An RGB photo and its gaps, which are NaN where it shows no hand."""
    random = np.random.default_rng([seed, person, hand, shot + 2])
    shape = PHOTO_SHAPES[random.integers(len(PHOTO_SHAPES))]
    scene, gaps = clutter(random, shape), np.full((3, 2), np.nan, np.float32)
    if random.uniform() >= EMPTY_SHARE:
        owner = np.random.default_rng([seed, person, 2, 1])
        colour, outline = skin_colour(owner), hand_shape(owner, random)
        painted = _paint(random, outline, palm_print(np.random.default_rng([seed, person, hand, 1])), colour)
        placement = _placement(random, shape, mirrored=bool(hand))
        placed = cv2.warpPerspective(painted, placement, shape[::-1], borderMode=cv2.BORDER_REPLICATE)
        cover = placed[..., 3:]
        shadow = np.roll(blur(cover, random.uniform(1.5, 6)), random.integers(-14, 15, 2), axis=(0, 1))
        scene = scene * (1 - max(0, random.uniform(-0.4, 0.7)) * shadow[..., None])
        scene += (placed[..., :3] - scene) * cover
        points = cv2.perspectiveTransform(_in_pixels(outline.gaps)[None], placement)[0].astype(np.float32)
        gaps = points[::-1].copy() if hand else points
    exposure = random.uniform(0.6, 1.25) * random.normal(1, 0.06, 3)
    return photograph(random, scene * exposure.astype(np.float32), most_blur=1.2), gaps


def _paint(random: Generator, shape: HandShape, darkening: np.ndarray, colour: np.ndarray) -> np.ndarray:
    """The hand as RGBA."""
    mask = np.zeros(_CANVAS, np.uint8)
    for outline in (shape.palm, shape.arm, shape.thumb.outline, *(finger.outline for finger in shape.fingers)):
        fill(mask, _in_pixels(outline))
    # Fingers that touch still show a dark seam, down to the gap.
    solid = (mask > 127).astype(np.uint8)
    for gap, finger, neighbour in zip(shape.gaps, shape.fingers, shape.fingers[1:]):
        seam = np.concatenate([[gap], (finger.right[1:8] + neighbour.left[1:8]) / 2])
        cv2.polylines(solid, [np.rint(_in_pixels(seam)).astype(np.int32)], False, 0)
    inside = cv2.distanceTransform(solid, cv2.DIST_L2, 5) / _SCALE

    crease = _creases(random, shape, darkening) * random.uniform(0.12, 0.55)
    rim = np.exp(-inside / random.uniform(0.04, 0.2)) * random.uniform(0.1, 0.65)
    flush = 0.045 * smooth_noise(random, _CANVAS, 14) + 0.02 * smooth_noise(random, _CANVAS, 50)
    light = _light(random, shape, inside)
    # Blood makes creases and edges redder as well as darker.
    redness = random.uniform(0.1, 0.6)
    channels = [
        light * base * (1 - (crease + rim).clip(max=0.85)) ** (1 + redness * share) * (1 + flush * share)
        for base, share in zip(colour.tolist(), (0.1, 1.0, random.uniform(0.7, 1.3)))
    ]
    painted = cv2.merge([channel.astype(np.float32) for channel in (*channels, mask / np.float32(255))])
    _dress(random, shape, painted)
    return painted


def _creases(random: Generator, shape: HandShape, darkening: np.ndarray) -> np.ndarray:
    folds = np.zeros(_CANVAS, np.uint8)
    joints = [(finger, along) for finger in shape.fingers for along in (0.02, 0.07, 0.33, 0.37, 0.65)]
    for digit, along in [*joints, (shape.thumb, 0.42), (shape.thumb, 0.46), (shape.thumb, 0.7)]:
        ends = digit.across(along + random.normal(0, 0.015))
        fold = bezier(np.array([ends[0], ends.mean(0) + random.normal(0, 0.05, 2), ends[1]]), 5)
        stroke(folds, _in_pixels(fold), random.uniform(70, 255), random.uniform(1, 2.2))
    for y in shape.wrist + random.uniform(-0.1, 0.5, 2):
        stroke(folds, _in_pixels(bezier(np.array([[-1.2, y], [0, y - 0.2], [1.3, y]]))), random.uniform(40, 200))
    to_canvas = np.c_[np.eye(2) * _SCALE / PRINT_SCALE, _in_pixels(PRINT_ORIGIN)]
    return blur(folds / np.float32(255), random.uniform(0.6, 1.3)) + cv2.warpAffine(darkening, to_canvas, _CANVAS[::-1])


def _light(random: Generator, shape: HandShape, inside: np.ndarray) -> np.ndarray:
    """Shading of rounded fingers, the pads below them, the two mounds and the hollow of the palm."""
    y, x = (np.arange(count, dtype=np.float32) / _SCALE + float(start) for count, start in zip(_CANVAS, _ORIGIN[::-1]))
    height = 0.4 * np.sqrt(1 - (1 - np.minimum(inside / 0.5, 1)) ** 2)
    pads = [(gap_x, gap_y + 0.45, 0.33, 0.07) for gap_x, gap_y in shape.gaps.tolist()]
    mounds = [(-1.1, 2.8, 0.8, 0.4), (1.2, 2.6, 0.75, 0.25), (0.0, 1.8, 0.8, -0.25)]
    for centre_x, centre_y, radius, rise in pads + mounds:
        bump = np.outer(np.exp(-(((y - centre_y) / radius) ** 2)), np.exp(-(((x - centre_x) / radius) ** 2)))
        height += bump * (rise * random.uniform(0, 1.8))
    height = blur(height + 0.008 * smooth_noise(random, _CANVAS, 26), 1.3) * _SCALE
    slope_y, slope_x = np.gradient(height)
    towards_x, towards_y = random.normal(0, 0.55, 2).tolist()
    facing = (1 - slope_x * towards_x - slope_y * towards_y) / np.sqrt(1 + slope_x**2 + slope_y**2)
    facing = (facing / float(np.sqrt(1 + towards_x**2 + towards_y**2))).clip(0, 1)
    ambient = random.uniform(0.3, 0.9)
    shine = random.uniform(0, 0.25) * facing**16
    patches = smooth_noise(random, _CANVAS, 5)
    if random.uniform() < 0.2:  # the sharp shadow of a phone
        patches = 1.5 * np.tanh(patches * random.uniform(3, 15))
    return (ambient + (1.08 - ambient) * facing + shine) * np.exp(random.uniform(0.03, 0.17) * patches)


def _dress(random: Generator, shape: HandShape, painted: np.ndarray) -> None:
    """Sometimes a sleeve, a watch strap or a ring."""
    if random.uniform() < 0.45:
        top, bottom = shape.wrist + random.uniform(0, 1.5), shape.wrist + random.choice([2.2, 9])
        cuff = np.array([[-1.6, top], [1.8, top + random.normal(0, 0.3)], [2.2, bottom], [-2, bottom]])
        fill(painted, _in_pixels(cuff), [*(random.uniform(0, 1) * random.uniform(0.6, 1, 3)), 1])
    if random.uniform() < 0.15:
        finger = shape.fingers[random.integers(4)]
        band = np.concatenate([finger.across(0.07), finger.across(random.uniform(0.11, 0.2))[::-1]])
        fill(painted, _in_pixels(band), [*(random.uniform(0.2, 1) * np.array([1, 0.9, random.uniform(0.4, 1)])), 1])


def _placement(random: Generator, shape: tuple[int, int], mirrored: bool) -> np.ndarray:
    """The homography from the canvas to the photo. Fingers and wrist may leave the frame; the palm stays."""
    unit = min(shape) * np.exp(random.uniform(np.log(0.09), np.log(0.23)))
    angle = random.uniform(0, 2 * np.pi)
    turn = np.stack([direction(angle), direction(angle + np.pi / 2)], axis=1)
    margin = min(2.1 * unit, min(shape) / 2)
    centre = random.uniform(margin, np.array(shape[::-1]) - margin)
    from_palm = np.eye(3)
    from_palm[:2] = np.c_[np.eye(2) / _SCALE, _ORIGIN - [0, 1.4]]
    tilt = np.eye(3)
    tilt[:2, :2] = np.diag([-1 if mirrored else 1, 1]) + random.normal(0, 0.05, (2, 2))
    tilt[2, :2] = random.normal(0, 0.018, 2)
    to_photo = np.eye(3)
    to_photo[:2] = np.c_[turn * unit, centre]
    return to_photo @ tilt @ from_palm


def _in_pixels(points: np.ndarray) -> np.ndarray:
    return (points - _ORIGIN) * _SCALE
