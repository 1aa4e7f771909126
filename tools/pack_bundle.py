#!/usr/bin/env python3
"""Rebuilds the packaged bundle: trains on generated skin, exports, calibrates on Tongji, and measures other sets.

    tools/pack_bundle.py DATA

DATA holds tongji/, and xinhua/, everyday/, hands/hands11k/, hands/coep/ and hands/ntust/ with a labels.csv each. Only
a threshold and error rates are taken from them. New weights go into a new folder, since galleries depend on the old.
"""

import argparse
import shutil
import tempfile
from pathlib import Path
from typing import Any

from try_bundle import tried

from palm_lightning import quality
from palm_lightning.cli.main import main
from palm_lightning.data.shards.preparing import Source, prepare
from palm_lightning.data.splits import Split
from palm_lightning.deploy import Bundle, packaged
from palm_lightning.deploy.export.bundling import export, recalibrate, summary, write_card
from palm_lightning.deploy.export.calibration import BundleMatcher, attempts
from palm_lightning.evaluation.bench import Bench
from palm_lightning.files import read_json, write_json
from palm_lightning.locators.named import locator_named

FAR = 1e-4


def row(name: str, owners: int, owners_accepted: int, strangers: int, strangers_accepted: int) -> dict[str, Any]:
    return {"set": name, "owners": [owners_accepted, owners], "strangers": [strangers_accepted, strangers]}


def from_rois(name: str, bundle: Bundle, bench: Bench) -> dict[str, Any]:
    record, threshold = attempts(BundleMatcher(bundle), bench, FAR), bundle.threshold()[0]
    counts = len(record.genuine), record.impostor_count
    accepted = (round(float(rate(threshold)) * count) for rate, count in zip((record.tar, record.far), counts))
    return row(name, counts[0], next(accepted), counts[1], next(accepted))


def from_photos(name: str, bundle: Bundle, folder: Path) -> dict[str, Any]:
    counts = tried(str(bundle.folder), folder, mirrored=False)
    return row(
        name, *(counts[key] for key in ("genuine attempts", "true accepts", "impostor attempts", "false accepts"))
    )


def built(data: Path, run: Path, scratch: Path) -> Bundle:
    def bench(layout: str, folder: str, subjects: str = "*") -> Bench:
        locator = locator_named("starter") if folder.startswith("hands/") else None
        shards = prepare(Source(layout, str(data / folder), "rois", locator=locator), scratch / folder)[0]
        return Bench(shards, Split(val_subjects=subjects), "val")

    bundle = export(run, "starter", scratch / "bundle", 0.01, True, "onnx", None, reuse_locate=False)
    bundle.manifest["test_metrics"] = None  # of generated skin
    recalibrate(bundle, bench("tongji", "tongji", "169-192"), FAR)
    bundle.calibration["other_sets"] = [
        from_rois("Tongji's people 193–240 (Zhang et al., 2017)", bundle, bench("tongji", "tongji", "193-240")),
        from_rois("XINHUA (doi:10.5281/zenodo.15473268)", bundle, bench("csv", "xinhua")),
        from_rois("11k Hands (Afifi, 2019)", bundle, bench("csv", "hands/hands11k")),
        from_rois("COEP (College of Engineering Pune)", bundle, bench("csv", "hands/coep")),
        from_photos("NTUST (Horng et al.)", bundle, data / "hands/ntust"),
        from_photos("Everyday (the DimPalm project)", bundle, data / "everyday"),
    ]
    write_json(bundle.folder / packaged.MANIFEST, bundle.manifest)
    write_card(bundle)
    return bundle


def install(bundle: Bundle) -> Path:
    target = packaged.starter_with(bundle.weights) or packaged.FOLDER / f"starter-{len(packaged.starters()) + 1}"
    shutil.rmtree(target, ignore_errors=True)
    beside_it = shutil.ignore_patterns(*(path.name for path in quality.GRAPHS.values()))
    return Path(shutil.copytree(bundle.folder, target, ignore=beside_it))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "--run", type=Path, default=Path("runs/starter_verifier"), help="trained unless it has finished"
    )
    options = parser.parse_args()
    if not (options.run / "metrics.json").is_file():
        main(["fit", "--config=starter_verifier", f"--trainer.default_root_dir={options.run}"])
    with tempfile.TemporaryDirectory() as scratch:
        bundle = built(options.data, options.run, Path(scratch))
        if read_json(bundle.folder / "trained-on.json")["images"]:
            parser.error("this run saw real images, so its weights can't be shipped")
        print(summary(Bundle(install(bundle))))
