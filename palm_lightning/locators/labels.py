"""The labels as a locator."""

from collections.abc import Iterable

import torch

from palm_lightning.data.samples import Sample
from palm_lightning.errors import FailedScan
from palm_lightning.images import Photo
from palm_lightning.interfaces import Located, Locator


class LabelLocator(Locator):
    """Answers with the labelled gaps of the sample that has the photo's name."""

    uses_labels = True

    def __init__(self, samples: Iterable[Sample] = ()) -> None:
        self.gaps = {sample.name: sample.gaps for sample in samples}

    def locate(self, photo: Photo) -> Located:
        if (gaps := self.gaps.get(photo.name)) is None:
            raise FailedScan("has no labelled finger gaps")
        return Located(torch.from_numpy(gaps))
