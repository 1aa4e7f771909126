"""Generated sets, whose source is their size: PEOPLExIMAGES, or PEOPLExIMAGES:SEED."""

import re
from abc import abstractmethod
from functools import partial

import numpy as np

from palm_lightning.data.samples import Listing, Reader, Rendered, Sample
from palm_lightning.data.synthetic.hands import render_hand
from palm_lightning.data.synthetic.palms import render_palm
from palm_lightning.data.synthetic.skin import wrinkled_skin
from palm_lightning.errors import InputError
from palm_lightning.geometry import Roi

MAX_IMAGES = 20_000_000


class GeneratedSet(Reader):
    kind: str
    version = 1  # raise it when the pictures change, so that shards are made again

    @staticmethod
    @abstractmethod
    def render(seed: int, person: int, hand: int, shot: int, roi: Roi) -> Rendered: ...

    def read(self, source: str) -> Listing:
        match = re.fullmatch(r"([1-9]\d*)(?:x([1-9]\d*))?(?::(\d+))?", source)
        if not match:
            raise InputError(
                f"A generated set takes its size as the source, not {source!r}: 50x8 is 50 people with "
                "8 images of each palm. To read files instead, name their `layout`."
            )
        people, shots, seed = int(match[1]), int(match[2] or 8), int(match[3] or 0)
        if people * 2 * shots > MAX_IMAGES:
            raise InputError(f"{source} is {people * 2 * shots:,} images; the limit is {MAX_IMAGES:,}.")
        samples = [
            Sample(
                f"{seed}-{person + 1:05d}/{side}/{shot + 1:02d}",
                f"{seed}-{person + 1:05d}" if seed else f"{person + 1:05d}",
                side,
                session="1" if 2 * shot < shots else "2",
                render=partial(self.render, seed, person, hand, shot),
            )
            for person in range(people)
            for hand, side in enumerate(("left", "right"))
            for shot in range(shots)
        ]
        return Listing(samples, self.kind)


class GeneratedPalms(GeneratedSet):
    kind = "rois"

    @staticmethod
    def render(seed: int, person: int, hand: int, shot: int, roi: Roi) -> Rendered:
        return Rendered(render_palm(seed, person, hand, shot, roi))


class GeneratedSkin(GeneratedSet):
    """Wrinkled skin for `CorrespondenceLoss`, which poses and lights it. A palm's images differ only by a shift."""

    kind = "rois"

    @staticmethod
    def render(seed: int, person: int, hand: int, shot: int, roi: Roi) -> Rendered:
        skin = wrinkled_skin(np.random.default_rng([seed, person, hand, 1]))
        return Rendered(np.pad(skin, (shot % 8, 0), "reflect")[: len(skin), : len(skin), None])


class GeneratedHands(GeneratedSet):
    """Whole hands in clutter. Some photos show a back, a fist or no hand, to teach a detector to say no."""

    kind, version = "photos", 2

    @staticmethod
    def render(seed: int, person: int, hand: int, shot: int, roi: Roi) -> Rendered:
        return render_hand(seed, person, hand, shot)
