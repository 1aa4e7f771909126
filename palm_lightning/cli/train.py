"""`fit`, `validate`, `test` and `predict`."""

import logging
import os
import warnings
from argparse import ArgumentParser
from pathlib import Path

# Advice that doesn't apply to this stream, and notices from inside the libraries.
_NOISE = (
    "LightningCLI's args parameter",
    "The '.*' does not have many workers",
    "This DataLoader will create",
    "The number of training batches",
    "You're resuming from a checkpoint that ended before",
    "It is recommended to use `self.log",
    "Using `DistributedSampler` with the dataloaders",
    "Precision .* is not supported by the model summary",
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",
    "The `srun` command is available",
    "Grad strides do not match bucket view strides",
)


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument(
        "-c", "--config", action="append", default=[], help="a YAML file, or a shipped config's name"
    )
    parser.epilog = (
        "Any setting of the config can follow, such as --data.source DIR, --data.shards DIR, --data.fold K, "
        "--trainer.default_root_dir RUN or --trainer.max_epochs N. --print_config shows their values, "
        "and --help-all explains them."
    )
    known, overrides = parser.parse_known_args(arguments)
    overrides = ["--help" if argument == "--help-all" else argument for argument in overrides]
    if not known.config and not overrides:
        parser.error("give a config, such as --config quickstart")

    from palm_lightning.training.configs import find_config, run_name

    configs: list[Path] = [find_config(name) for name in known.config]

    from palm_lightning.training.session import PalmCLI

    for message in _NOISE:
        warnings.filterwarnings("ignore", message)
    for name in ("lightning.pytorch", "lightning.fabric", "timm"):
        logging.getLogger(name).setLevel(os.environ.get("PALM_LOG_LEVEL", "ERROR"))
    command = parser.prog.split()[-1]
    cli = PalmCLI(command, [*(f"--config={path}" for path in configs), *overrides], run_name(configs))
    getattr(cli, command)()
