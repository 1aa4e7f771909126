"""The bundles that come with the package.

A gallery works only with the weights that enrolled it. So a better starter goes into a new folder, and no released
one is ever removed or given other weights.
"""

from pathlib import Path

from palm_lightning.files import read_json

MANIFEST = "bundle.json"
FOLDER = Path(__file__).parents[1] / "weights"


def starters() -> list[Path]:
    """`starter-1`, `starter-2` and so on, the newest last."""
    return sorted(FOLDER.glob("starter-*"), key=lambda folder: int(folder.name.removeprefix("starter-")))


def starter_with(weights: str | None) -> Path | None:
    return next((folder for folder in starters()[::-1] if read_json(folder / MANIFEST)["weights"] == weights), None)


def is_bundle(name: Path | str) -> bool:
    """Where a run may be meant too. One that is called `starter` comes before the packaged bundle."""
    return ((Path(name) if Path(name).exists() else bundle_folder(name)) / MANIFEST).is_file()


def bundle_folder(name: Path | str | None, enrolled_with: str | None = None) -> Path:
    """None and `starter` mean the newest packaged bundle, or the one with the weights that a gallery was enrolled with.

    A bundle of the user's own that happens to be called `starter` comes first, but only when it is named.
    """
    if name is not None and (Path(name) / MANIFEST).is_file():
        return Path(name)
    if name is None or str(name) == "starter":
        return starter_with(enrolled_with) or starters()[-1]
    return next((folder for folder in starters() if folder.name == str(name)), Path(name))
