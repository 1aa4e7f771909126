"""`export`."""

import shlex
from argparse import ArgumentParser
from pathlib import Path

from palm_lightning.cli.options import rate


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("run", type=Path, help="a verifier's run or checkpoint")
    parser.add_argument("--out", type=Path, required=True, metavar="BUNDLE", help="the folder to write")
    parser.add_argument("--detector", default="starter", metavar="RUN|starter")
    parser.add_argument("--far", type=rate, default=1e-4, help="the false accept rate (default 1e-4)")
    parser.add_argument("--int8", action="store_true", help="quantise the encoder, which gets its own threshold")
    parser.add_argument(
        "--format", choices=["onnx", "executorch", "coreml"], default="onnx", help="written besides ONNX"
    )
    parser.add_argument("--data", type=Path, metavar="SHARDS", help="the run's shards, if they have moved")
    options = parser.parse_args(arguments)
    if options.int8 and options.format != "onnx":
        parser.error("--int8 is for ONNX alone; its threshold wouldn't hold for the other format's float weights")

    from palm_lightning.deploy.export.bundling import export, summary

    bundle = export(options.run, options.detector, options.out, options.far, options.int8, options.format, options.data)
    print(summary(bundle))
    print(f"Next: palm-lightning serve --bundle {shlex.quote(str(options.out))} --gallery gallery.db")
