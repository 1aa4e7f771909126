#!/usr/bin/env python3
"""Make a run of configs/starter.yaml the package's starter detector."""

import argparse
import io
from zipfile import ZIP_DEFLATED, ZipFile

from palm_lightning.runs import STARTER, Checkpoint, save_checkpoint

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--keep", type=float, default=0, metavar="SHARE", help="of the weights that the run began from")
    options = parser.parse_args()
    checkpoint = Checkpoint(options.run).require("detector")
    if checkpoint.record["trained_on"]["images"]:
        parser.error("this run saw real images, so its weights can't be shipped")
    if options.keep:  # an average of both errs less on real hands than either
        for name, before in Checkpoint(checkpoint.hyperparameters["init_from"]).state.items():
            if before.is_floating_point():
                checkpoint.state[name].lerp_(before.float(), options.keep)
    checkpoint.hyperparameters["init_from"] = None  # which is a path on this machine
    # Half precision halves the file. BatchNorm's small vectors are too sensitive for it.
    weights = {name: value.half() if value.ndim > 1 else value for name, value in checkpoint.state.items()}
    record = {key: checkpoint.record[key] for key in ("kind", "trained_on", "roi")}
    save_checkpoint(STARTER, record, checkpoint.hyperparameters, weights)
    # The names of the generated people take a megabyte, unless the archive is compressed.
    with ZipFile(io.BytesIO(STARTER.read_bytes())) as stored, ZipFile(STARTER, "w", ZIP_DEFLATED) as packed:
        for name in stored.namelist():
            packed.writestr(name, stored.read(name))
    print(f"{STARTER}: {STARTER.stat().st_size / 1e6:.1f} MB")
