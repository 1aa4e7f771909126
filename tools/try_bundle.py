#!/usr/bin/env python3
"""Enrols each palm of a `csv` set from the first three of its photos that can be enrolled together, and tries the rest
against every name, as they are and mirrored. A failed scan is a rejection."""

import argparse
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from palm_lightning.data.readers import CsvReader
from palm_lightning.deploy import PalmVerifier
from palm_lightning.errors import FailedScan, InputError
from palm_lightning.images import Photo

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle")
    parser.add_argument("set", type=Path)
    options = parser.parse_args()
    photos = defaultdict(list)
    for sample in CsvReader().read(str(options.set)).samples:
        photos[f"{sample.subject} {sample.side}"].append(options.set / sample.name)
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        palms = PalmVerifier(options.bundle, Path(scratch, "gallery.db"))
        enrolled: dict[str, list[Path]] = {}
        for name, paths in photos.items():
            for path in paths:  # as a person would, who takes a refused photo again
                if len(kept := enrolled.get(name, [])) < 3:
                    try:
                        palms.enroll(name, [*kept, path], replace=True)
                        enrolled[name] = [*kept, path]
                    except (FailedScan, InputError):
                        counts["photos refused at enrolment"] += 1
        rest = {name: [path for path in paths if path not in enrolled.get(name, ())] for name, paths in photos.items()}
        for name, path in ((name, path) for name, paths in rest.items() for path in paths):
            pixels = Photo.open(path).pixels()
            for kind, view in (("plain", pixels), ("mirrored", pixels[:, ::-1])):
                counts[f"{kind}: genuine attempts"] += 1
                try:
                    scan = palms.bundle.scan(view)
                except FailedScan as error:
                    counts[f"{kind}: failed scans, {error.reason}"] += 1
                    continue
                others = [other for other in enrolled if other.split()[:-1] != name.split()[:-1]]
                counts[f"{kind}: true accepts"] += name in enrolled and palms.verify(name, scan).match
                counts[f"{kind}: impostor attempts"] += len(others)
                counts[f"{kind}: false accepts"] += sum(palms.verify(other, scan).match for other in others)
    print("\n".join(f"{name}: {count}" for name, count in sorted(counts.items())))
