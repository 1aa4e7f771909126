"""LightningCLI's parser, with errors that are short and say where the mistake is."""

import re
from pathlib import Path
from typing import Any

from lightning.pytorch.cli import LightningArgumentParser

from palm_lightning.cli.config.faults import place_of
from palm_lightning.errors import InputError

# jsonargparse explains a wrong value by listing every type that it tried.
_UNION_NOISE = re.compile(
    r"(- )?Does not validate against|Subtypes:|Errors:|Given value|- Expected a (<class 'NoneType|path)"
)
_NAMED_OPTION = re.compile(r"""(?:key|option) ['"](?:[\w.]*\.)?([^.'"]+)['"]""", re.IGNORECASE)


class Parser(LightningArgumentParser):
    def __init__(self, *args: Any, arguments: list[str] | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.arguments = arguments or []
        # Resolved now, since jsonargparse moves into a config's folder while it reads it.
        given = (argument.partition("=") for argument in self.arguments)
        self.configs = [Path(value).resolve() for option, _, value in given if option == "--config"]

    def was_given(self, option: str) -> bool:
        """On the command line, and not only in a config."""
        return any(argument.partition("=")[0] == f"--{option}" for argument in self.arguments)

    def format_help(self, *args: Any) -> str:
        """Without the hundreds of layers that jsonargparse lists as possible backbones."""
        return re.sub(r"torch\.nn\.Module,[^)]*", "or any torch.nn.Module", super().format_help(*args))

    def error(self, message: str, ex: Exception | None = None) -> Any:
        if not self.exit_on_error:  # jsonargparse is trying the alternatives of a type
            super().error(message, ex)
        causes = "\n".join(line for line in message.splitlines() if not _UNION_NOISE.match(line.strip()))
        place = self._place(_NAMED_OPTION.findall(message))
        raise InputError(f"{f'{place}: ' if place else ''}{causes}\nSee `{self.prog} --help-all`.")

    def _place(self, options: list[str]) -> str | None:
        """Of the innermost option, unless the command line sets it too."""
        if not options or any(argument.partition("=")[0].endswith(options[-1]) for argument in self.arguments):
            return None
        return place_of(options[-1], self.configs)
