"""Objects as plain data, so that a checkpoint can say how to build its model and still hold no code.

A spec has the form that configs use: `{"class_path": "package.Class", "init_args": {...}}`.
"""

import inspect
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, is_dataclass
from functools import partial
from pathlib import PurePath
from typing import Any, Self, TypeVar

import numpy as np
from torch import nn

from palm_lightning.errors import InputError

#: Stands in a spec's place, with the class's name, for an object that can't be built again from plain data.
UNDESCRIBED = "undescribed"

T = TypeVar("T")


class Described:
    """Remembers its constructor's arguments, with no help from the constructor."""

    _given: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls)
        object.__setattr__(instance, "_given", (args, kwargs))
        return instance


class _Undescribable(Exception):
    pass


def describe(value: Any, skip: int = 0) -> Any:
    """`value` as plain data, or else marked as `UNDESCRIBED`.

    Args:
        value: Plain data, a `Described` object, a class, a `functools.partial` of a class, or a list of these.
        skip: How many of the constructor's first arguments are left to whoever builds it.
    """
    try:
        return _plain(value, skip)
    except _Undescribable:
        return {UNDESCRIBED: getattr(value, "__name__", type(value).__name__)}


def is_undescribed(spec: Any) -> bool:
    return isinstance(spec, Mapping) and UNDESCRIBED in spec


def _plain(value: Any, skip: int = 0) -> Any:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.generic | PurePath):
        return value.item() if isinstance(value, np.generic) else str(value)
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        return _plain(asdict(value))
    kind: Any
    if isinstance(value, Described):
        kind, arguments = type(value), _named(type(value), *value._given)
    elif isinstance(kind := value.func if isinstance(value, partial) else value, type):
        arguments = value.keywords if isinstance(value, partial) else {}
    else:
        raise _Undescribable
    supplied = list(inspect.signature(kind.__init__).parameters)[1 : 1 + skip]
    kept = {name: argument for name, argument in arguments.items() if name not in supplied}
    return {"class_path": _class_path(kind), "init_args": _plain(kept)}


def _named(kind: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """With the defaults, which a later version may change."""
    bound = inspect.signature(kind.__init__).bind(None, *args, **kwargs)  # type: ignore[misc]
    bound.apply_defaults()
    if any(
        bound.signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL and given
        for name, given in bound.arguments.items()
    ):
        raise _Undescribable
    return dict(zip(list(bound.arguments)[1:], bound.args[1:])) | bound.kwargs


def _class_path(kind: type) -> str:
    """The shortest path, which survives a move within the package."""
    parts = kind.__module__.split(".")
    if "<locals>" in kind.__qualname__:
        raise _Undescribable
    packages = (".".join(parts[:length]) for length in range(min(2, len(parts)), len(parts)))
    exporting = (name for name in packages if vars(sys.modules.get(name, sys)).get(kind.__name__) is kind)
    return f"{next(exporting, kind.__module__)}.{kind.__qualname__}"


def build(value: Any, base: type[T], *arguments: Any) -> T:
    """A `base` from a spec, a class's name, a class or another callable. An instance is returned as it is."""
    return value if isinstance(value, base) else factory(value, base)(*arguments)


def factory(value: Any, base: type[T]) -> Callable[..., T]:
    """As `build`, for an object whose first arguments come later."""
    if not isinstance(value, str | Mapping):
        return value
    spec: Mapping[str, Any] = {"class_path": value} if isinstance(value, str) else value
    if "class_path" not in spec:
        raise InputError(f"{dict(spec)} names no class. Give it a class_path.")
    kind: Callable[..., T] = find_class(spec["class_path"], base)
    given = (spec.get("init_args") or {}) | spec.get("dict_kwargs", {})
    return partial(kind, **{name: _with_modules(argument) for name, argument in given.items()})


def _with_modules(value: Any) -> Any:
    """Specs among a constructor's arguments may name modules, and nothing else."""
    if isinstance(value, list):
        return [_with_modules(item) for item in value]
    return build(value, nn.Module) if isinstance(value, Mapping) and "class_path" in value else value


def class_paths(spec: Any) -> Iterator[str]:
    """Every class that building this would import."""
    if isinstance(spec, Mapping) and "class_path" in spec:
        yield str(spec["class_path"])
    if isinstance(spec, Mapping | list):
        for item in spec.values() if isinstance(spec, Mapping) else spec:
            yield from class_paths(item)


def looks_like_class_path(name: str) -> bool:
    return re.fullmatch(r"(\w+\.)+[A-Z]\w*", name) is not None


def find_class(name: str, base: type[T]) -> type[T]:
    """By its class path, or by its bare name if this package or torch defines it."""
    if "." not in name and (known := _shipped_subclass(name, base)):
        return known
    try:
        if ".__main__" in name or not re.fullmatch(r"(\w+\.)+\w+", name):  # importing that would run a program
            raise ValueError("it is not of the form package.module.Class")
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{name} can't be imported ({error}). Install its package.") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{name} is not a {base.__name__}.")
    return found


def _shipped_subclass(name: str, base: type[T]) -> type[T] | None:
    if base.__name__ == name:
        return base
    ours = (kind for kind in base.__subclasses__() if kind.__module__.startswith(("palm_lightning.", "torch.optim")))
    return next(filter(None, (_shipped_subclass(name, kind) for kind in ours)), None)
