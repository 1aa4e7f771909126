"""What the photos of one enrolment must be like. A poor template would reject its owner for as long as it is kept."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from palm_lightning.deploy.bundle import TEMPLATES_PER_PALM, Bundle, Scan
from palm_lightning.deploy.gallery import AlreadyEnrolled, Palm
from palm_lightning.errors import FailedScan, InputError, as_photo
from palm_lightning.images import Picture

#: The correlation of two ROIs' detail, above which they come from one photo.
SAME_PHOTO = 0.97


class NotOnePalm(InputError):
    """`photos` are the numbers, from 1, of those to take again."""

    def __init__(self, photos: list[int]) -> None:
        which = "The photos don't match each other" if photos[1:] else f"Photo {photos[0]} doesn't match the others"
        super().__init__(f"{which}, so nothing was enrolled. Use sharp photos of one and the same palm.")
        self.photos = photos


def scans_to_enrol(bundle: Bundle, photos: Sequence[Picture]) -> list[Scan]:
    if not 1 <= len(photos) <= TEMPLATES_PER_PALM:
        raise InputError(f"A palm is enrolled from 1 to {TEMPLATES_PER_PALM} photos.")
    scans = []
    for number, photo in enumerate(photos, 1):
        with as_photo(number):
            scans.append(bundle.scan(photo, enrolling=True))
    for (_, earlier), (number, later) in combinations(enumerate(map(_detail, scans), 1), 2):
        if earlier @ later > SAME_PHOTO:
            with as_photo(number):
                raise FailedScan.because("repeated")

    templates = np.stack([scan.templates[0] for scan in scans])
    scores = np.stack([bundle.score(scan.templates, templates).max(0) for scan in scans])
    alike = (np.maximum(scores, scores.T) >= bundle.threshold()[0]) & ~np.eye(len(scans), dtype=bool)
    # Among three photos or fewer, each having a partner means that all are linked.
    if len(scans) > 1 and (strays := np.flatnonzero(~alike.any(1))).size:
        raise NotOnePalm((strays + 1).tolist())
    return scans


def hands_to_replace(same_palms: list[Palm], name: str, replace: bool) -> list[str]:
    """Refuses a palm that has these other entries. Only one that was enrolled without its hand may give way."""
    for palm in same_palms:
        replaceable = (palm.name, palm.hand) == (name, "unspecified")
        if not (replace and replaceable):
            fix = "Ask to `replace` it" if replaceable else "To enrol it anew, delete that first"
            message = f"This palm is already enrolled as {palm.name} ({palm.hand} hand). {fix}."
            raise AlreadyEnrolled(message, replaceable)
    return [palm.hand for palm in same_palms]


def _detail(scan: Scan) -> np.ndarray:
    """A unit vector of each pixel less its four neighbours. It is mostly noise, which no two photos share."""
    assert scan.roi is not None
    green = scan.roi[1]
    detail = 4 * green[1:-1, 1:-1] - green[:-2, 1:-1] - green[2:, 1:-1] - green[1:-1, :-2] - green[1:-1, 2:]
    return detail.ravel() / max(np.linalg.norm(detail).item(), 1e-9)
