"""What a run folder holds, and how a model is rebuilt from it without running a stranger's code."""

import pickle
import pkgutil
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch

from palm_lightning.errors import InputError
from palm_lightning.files import check_format, replacing

FORMAT = 1
RECORD = "palm_lightning"  # the checkpoint's key for what Lightning doesn't store
STARTER = Path(__file__).parent / "weights" / "starter.ckpt"

T = TypeVar("T")


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def config(self) -> Path:
        return self.folder / "config.yaml"

    @property
    def history(self) -> Path:
        return self.folder / "metrics.csv"

    @property
    def metrics(self) -> Path:
        return self.folder / "metrics.json"

    @property
    def val_metrics(self) -> Path:
        return self.folder / "metrics-val.json"

    @property
    def best(self) -> Path:
        return self.folder / "checkpoints" / "best.ckpt"

    @property
    def last(self) -> Path:
        return self.folder / "checkpoints" / "last.ckpt"

    @property
    def wandb_id(self) -> Path:
        return self.folder / "wandb-id"

    def scores(self, split: str) -> Path:
        return self.folder / f"scores-{split}.npz"

    def chosen(self) -> Path:
        """The checkpoint that counts."""
        for path in (self.best, self.last):
            if path.is_file():
                return path
        raise InputError(f"{self.folder} holds no checkpoint. Give the folder of a run that `fit` trained.")


class Checkpoint:
    """A trained model, from a run folder, a checkpoint file or the word `starter`."""

    def __init__(self, source: Path | str) -> None:
        path = STARTER if source == "starter" else Path(source)
        self.path = path if path.is_file() else Run(path).chosen()
        try:
            content = torch.load(self.path, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError) as error:
            raise InputError(f"{self.path} is damaged, or holds more than weights and settings.") from error
        self.record: dict[str, Any] = content.get(RECORD, {}) if isinstance(content, dict) else {}
        check_format(self.record, FORMAT, self.path)
        self.state: dict[str, torch.Tensor] = content["state_dict"]
        self.step: int = content["global_step"]
        self.resumable = "optimizer_states" in content

    def require(self, kind: str) -> "Checkpoint":
        if self.record["kind"] != kind:
            raise InputError(f"{self.path} holds a {self.record['kind']}, but a {kind} is needed here.")
        return self

    def require_resumable(self) -> "Checkpoint":
        if not self.resumable:
            raise InputError(f"{self.path} holds only weights. To start from them, use --model.init_from.")
        return self

    def load_into(self, module: torch.nn.Module, prefix: str) -> None:
        weights = {key.removeprefix(prefix): value for key, value in self.state.items() if key.startswith(prefix)}
        try:
            module.load_state_dict(weights)
        except RuntimeError as error:
            difference = str(error).splitlines()[1].strip()[:200]
            raise InputError(f"{self.path} holds another network than the config names: {difference}") from error

    def build(self, option: str, base: type[T], *arguments: Any) -> T:
        """Instantiate one of the model's options, which must be a `base` from installed code."""
        spec = self.record["config"]["model"]["init_args"][option]
        if self._brings_code_for(spec["class_path"]):
            raise InputError(f"{self.path} names {spec['class_path']}, which lies in its own folder. Refused.")
        return find_class(spec["class_path"], base)(*arguments, **spec.get("init_args", {}))

    def _brings_code_for(self, class_path: str) -> bool:
        """Python imports from the current folder, and so could from a run that was unpacked there."""
        folder = self.path.resolve().parent
        run = folder.parent if folder.name == "checkpoints" else folder
        modules = [Path(entry, *class_path.split(".")[:-1]).resolve() for entry in sys.path]
        installed = Path(__file__).resolve().parent
        return any(
            module.is_relative_to(run)
            and not module.is_relative_to(installed)
            and (module.is_dir() or module.with_suffix(".py").is_file() or module.with_suffix(".pyc").is_file())
            for module in modules
        )


def save_checkpoint(path: Path, record: dict[str, Any], state: dict[str, torch.Tensor]) -> None:
    """Weights that didn't come straight from Lightning, in the same format."""
    with replacing(path) as partial, partial.open("wb") as file:
        torch.save({RECORD: record | {"format": FORMAT}, "state_dict": state, "global_step": 0}, file)


def looks_like_class_path(name: str) -> bool:
    return re.fullmatch(r"(\w+\.)+[A-Z]\w*", name) is not None


def find_class(class_path: str, base: type[T]) -> type[T]:
    try:
        if "__main__" in class_path or not re.fullmatch(r"(\w+\.)+\w+", class_path):
            raise ValueError("it is not of the form package.module.Class")
        found = pkgutil.resolve_name(class_path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{class_path} can't be imported ({error}). Install its package.") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{class_path} is not a {base.__name__}.")
    return found
