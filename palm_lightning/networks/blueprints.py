"""A user's own module as plain data, so that its checkpoint can rebuild it.

What its constructor was given is unknown. So a blueprint lists what the constructor made: the attributes, the layers,
and the shapes of the weights. Like a pickle, it needs the same classes. Unlike one, it can't call anything.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from palm_lightning.networks.layers import evaluating
from palm_lightning.specs import UNDESCRIBED, build, describe, find_class, is_undescribed

_OWN_STATE = vars(nn.Module()).keys()


def blueprint(module: nn.Module, images: Tensor) -> dict[str, Any]:
    """It is marked as undescribed unless the module that it builds gives the same outputs for `images`."""
    try:
        twin = build_module(drawn := _drawn(module)).to(images.device)
        twin.load_state_dict(module.state_dict())
        with evaluating(module), evaluating(twin):
            same = torch.allclose(twin(images), module(images), atol=1e-5)
    except Exception:  # a user's module may raise anything when it lacks an attribute
        same = False
    return drawn if same else {UNDESCRIBED: type(module).__name__}


def build_module(value: Any) -> nn.Module:
    """From a blueprint, or from anything that `specs.build` takes."""
    if not (isinstance(value, Mapping) and "layers" in value):
        return build(value, nn.Module)
    module = object.__new__(find_class(value["class_path"], nn.Module))
    nn.Module.__init__(module)
    vars(module).update({name: _restored(item) for name, item in value["attributes"].items() if name not in _OWN_STATE})
    module._modules.update({name: layer and build_module(layer) for name, layer in value["layers"].items()})
    for name, weights in value["parameters"].items():
        module.register_parameter(name, weights and nn.Parameter(_restored(weights), weights["trains"]))
    for name, buffer in value["buffers"].items():
        module.register_buffer(name, _restored(buffer), persistent="values" not in (buffer or ()))
    return module


def _drawn(module: nn.Module) -> dict[str, Any]:
    attributes = {name: _plain(value) for name, value in vars(module).items() if name not in _OWN_STATE}
    return {
        "class_path": describe(type(module))["class_path"],
        "attributes": {name: value for name, value in attributes.items() if not is_undescribed(value)},
        "layers": {name: None if layer is None else _drawn(layer) for name, layer in module._modules.items()},
        "parameters": {
            name: None if weights is None else _shape(weights) | {"trains": weights.requires_grad}
            for name, weights in module._parameters.items()
        },
        "buffers": {
            name: _plain(buffer) if buffer is None or name in module._non_persistent_buffers_set else _shape(buffer)
            for name, buffer in module._buffers.items()
        },
    }


def _plain(value: Any) -> Any:
    """Tensors that the checkpoint's weights don't hold come with their values."""
    if isinstance(value, Tensor):
        return _shape(value) | {"values": value.tolist()}
    if isinstance(value, tuple):
        items = [_plain(item) for item in value]
        return {UNDESCRIBED: "tuple"} if any(map(is_undescribed, items)) else {"tuple": items}
    return {UNDESCRIBED: "function"} if callable(value) else describe(value)


def _shape(tensor: Tensor) -> dict[str, Any]:
    return {"shape": list(tensor.shape), "dtype": str(tensor.dtype).removeprefix("torch.")}


def _restored(value: Any) -> Any:
    if not isinstance(value, dict) or not ("dtype" in value or value.keys() == {"tuple"}):
        return value
    if "tuple" in value:
        return tuple(map(_restored, value["tuple"]))
    dtype = getattr(torch, value["dtype"])
    return torch.tensor(value["values"], dtype=dtype) if "values" in value else torch.zeros(value["shape"], dtype=dtype)
