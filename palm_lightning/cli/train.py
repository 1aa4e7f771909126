"""`fit`, `validate`, `test` and `predict`."""

from argparse import ArgumentParser
from pathlib import Path


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("-c", "--config", action="append", default=[], help="a YAML file, or a shipped config's name")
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

    command = parser.prog.split()[-1]
    cli = PalmCLI(command, [*(f"--config={path}" for path in configs), *overrides], run_name(configs))
    getattr(cli, command)()
