"""The two interfaces that carry every method: photo → Locator → ROI → Matcher → score."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from palm_lightning.geometry import frame_of
from palm_lightning.images import Photo
from palm_lightning.landmarks import in_order, steady_frame, thumb_is_first
from palm_lightning.specs import Described


@dataclass(frozen=True)
class Located:
    """A palm's 3×2 gaps (see `geometry`), and perhaps its 11×2 `landmarks`, in the upright photo's pixels."""

    gaps: Tensor
    confidence: float = 1.0
    landmarks: Tensor | None = None

    @property
    def frame(self) -> Tensor:
        if self.landmarks is None:
            return frame_of(self.gaps)
        thumb_first = thumb_is_first(self.landmarks, self.gaps)
        return steady_frame(in_order(self.landmarks, thumb_first), thumb_first)


class Locator(ABC):
    """Finds the palm in a photo."""

    #: Whom a learned locator was trained on, as `data.people.record_people` describes them.
    trained_on: dict[str, Any] | None = None
    #: Whether the data set's own labels stand in for `locate` when shards are prepared.
    uses_labels = False

    @abstractmethod
    def locate(self, photo: Photo) -> Located:
        """The palm, or a `FailedScan` that says why there is none. `Roi.accepts` then judges its frame."""

    def identity(self) -> str:
        """Differs whenever the results may differ, so that shards are cut again."""
        return type(self).__name__


class Matcher(Described, nn.Module, ABC):
    """Encodes ROIs as templates, and scores templates against each other."""

    #: Whom a learned matcher was trained on, as `data.people.record_people` describes them.
    trained_on: dict[str, Any] | None = None
    #: Whether blurred, shadowed or patterned skin gets a low score, so that the lenient `quality` check is enough.
    discounts_poor_skin = False

    @abstractmethod
    def encode(self, rois: Tensor) -> Tensor:
        """N×C×S×S ROIs from 0 to 1, grey or RGB and of any size, to N templates of one shape."""

    @abstractmethod
    def score(self, probes: Tensor, gallery: Tensor) -> Tensor:
        """The float32 score of every probe (rows) with every gallery template. Higher is more alike."""

    def correspondences(self, probe: Tensor, gallery: Tensor) -> Tensor | None:
        """Override it to show why two templates match: K×2×2 pairs of (x, y), from 0 to 1 in each one's ROI."""
        return None

    def learn(self, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Override it to fit something without gradients, from batches of (ROIs, palms) sorted by palm."""
