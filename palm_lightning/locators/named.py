"""Locators by the names that users give them."""

from pathlib import Path

from palm_lightning.errors import InputError
from palm_lightning.interfaces import Locator
from palm_lightning.locators.labels import LabelLocator
from palm_lightning.runs import find_class, looks_like_class_path


def locator_named(name: str) -> Locator:
    if name == "labels":
        return LabelLocator()
    if name == "starter" or Path(name).exists():
        from palm_lightning.locators.detector import DetectorLocator  # timm takes seconds to import

        return DetectorLocator(name)
    if looks_like_class_path(name):
        return find_class(name, Locator)()  # type: ignore[type-abstract]
    raise InputError(
        f"There is no locator {name!r}. Give `starter`, `labels`, a detector's run or a class path."
    )
