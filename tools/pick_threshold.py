#!/usr/bin/env python3
"""The threshold for a false accept rate, from a run or a CSV of scores: `palm-lightning threshold`."""

import sys

from palm_lightning.cli.main import main

if __name__ == "__main__":
    main(["threshold", *sys.argv[1:]])
