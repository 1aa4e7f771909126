#!/usr/bin/env python3
"""Make a run of configs/starter.yaml the package's starter detector."""

import argparse

from palm_lightning.runs import STARTER, Checkpoint, save_checkpoint

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    checkpoint = Checkpoint(parser.parse_args().run).require("detector")
    if checkpoint.record["trained_on"]["images"]:
        parser.error("this run saw real images, so its weights can't be shipped")
    # Half precision halves the file. BatchNorm's small vectors are too sensitive for it.
    weights = {name: value.half() if value.ndim > 1 else value for name, value in checkpoint.state.items()}
    record = {key: checkpoint.record[key] for key in ("kind", "trained_on", "roi")}
    save_checkpoint(STARTER, record, checkpoint.hyperparameters, weights)
    print(f"{STARTER}: {STARTER.stat().st_size / 1e6:.1f} MB")
