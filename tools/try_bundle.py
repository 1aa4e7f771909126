#!/usr/bin/env python3
"""Enrols each palm of a `csv` set from the first three of its photos that can be enrolled together, and tries the rest
against every name. A failed scan is a rejection."""

import argparse
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from palm_lightning.data.readers import CsvReader
from palm_lightning.deploy import PalmVerifier
from palm_lightning.errors import FailedScan, InputError
from palm_lightning.images import Photo


def tried(bundle: str | None, folder: Path, mirrored: bool) -> Counter[str]:
    photos, enrolled, counts = defaultdict(list), dict[str, list[Path]](), Counter[str]()
    for sample in CsvReader().read(str(folder)).samples:
        photos[f"{sample.subject} {sample.side}"].append(folder / sample.name)
    with tempfile.TemporaryDirectory() as scratch:
        palms = PalmVerifier(bundle, Path(scratch, "gallery.db"))
        for name, paths in photos.items():
            for path in paths:  # as a person would, who takes a refused photo again
                if len(kept := enrolled.get(name, [])) < 3:
                    try:
                        palms.enroll(name, [*kept, path], replace=True)
                        enrolled[name] = [*kept, path]
                    except (FailedScan, InputError) as error:
                        counts[f"photos refused at enrolment, {getattr(error, 'reason', type(error).__name__)}"] += 1
        rest = [(name, path) for name, paths in photos.items() for path in paths if path not in enrolled.get(name, ())]
        for name, path in rest:
            counts["genuine attempts"] += 1
            try:
                scan = palms.bundle.scan(Photo.open(path).pixels()[:, ::-1] if mirrored else path)
                others = [other for other in enrolled if other.split()[:-1] != name.split()[:-1]]
                counts["true accepts"] += name in enrolled and palms.verify(name, scan).match
                counts["impostor attempts"] += len(others)
                counts["false accepts"] += sum(palms.verify(other, scan).match for other in others)
            except FailedScan as error:
                counts[f"failed scans, {error.reason}"] += 1
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle")
    parser.add_argument("set", type=Path)
    parser.add_argument("--mirrored", action="store_true", help="mirror the photos that are tried")
    options = parser.parse_args()
    counts = tried(options.bundle, options.set, options.mirrored)
    print("\n".join(f"{name}: {count}" for name, count in sorted(counts.items())))
