"""Keeping a network the same when its BatchNorm layers are synchronised across GPUs, or folded away.

PyTorch's conversion replaces every subclass of BatchNorm with a plain one, and Lightning's revert does so again.
timm's `BatchNormAct2d` is such a subclass, and would lose its activation without a word.
"""

from copy import deepcopy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

Module = TypeVar("Module", bound=nn.Module)


class NormThenActivation(nn.Module):
    """timm's `BatchNormAct2d` as separate layers. It also loads weights under timm's names."""

    def __init__(self, joined: Any) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(
            joined.num_features, joined.eps, joined.momentum, joined.affine, joined.track_running_stats
        )
        for name, tensor in (*joined.named_parameters(recurse=False), *joined.named_buffers(recurse=False)):
            setattr(self.norm, name, tensor)
        self.drop, self.act = joined.drop, joined.act
        self.training = self.norm.training = joined.training

    def forward(self, features: Tensor) -> Tensor:
        return self.act(self.drop(self.norm(features)))

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:  # type: ignore[override]
        for name in self.norm.state_dict():
            if prefix + name in state_dict:
                state_dict[f"{prefix}norm.{name}"] = state_dict.pop(prefix + name)
        super()._load_from_state_dict(state_dict, prefix, *args)


def separate_activations(network: nn.Module) -> nn.Module:
    """Replaces each `BatchNormAct2d` of a timm model, in place and with the same weights and outputs."""
    from timm.layers import BatchNormAct2d

    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, BatchNormAct2d):
                setattr(parent, name, NormThenActivation(layer))
    return network


def changed_by_syncing(network: nn.Module) -> list[str]:
    """The names of the layers that do more than a plain BatchNorm would in their place."""
    plain = (_BatchNorm.forward, nn.SyncBatchNorm.forward)
    return [
        name
        for name, layer in network.named_modules()
        if isinstance(layer, _BatchNorm) and type(layer).forward not in plain
    ]


@torch.no_grad()
def folded(network: Module, example: Tensor) -> Module:
    """A copy for inference, with each BatchNorm merged into the convolution that feeds it.

    Where that would change the outputs for `example`, as when another layer reads the same features, it is not done.
    """
    copy, made_by, pairs = deepcopy(network), dict[Tensor, nn.Conv2d](), dict[nn.BatchNorm2d, nn.Conv2d]()

    def note(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if type(layer) is nn.Conv2d:
            made_by[output] = layer
        elif type(layer) is nn.BatchNorm2d and layer.track_running_stats and inputs[0] in made_by:
            pairs[layer] = made_by[inputs[0]]

    hooks = [layer.register_forward_hook(note) for layer in copy.modules()]
    expected = copy(example)
    for hook in hooks:
        hook.remove()
    for parent in list(copy.modules()):
        for name, norm in parent.named_children():
            if norm in pairs:
                merged = nn.utils.fuse_conv_bn_eval(pairs[norm], norm)
                pairs[norm].weight, pairs[norm].bias = merged.weight, merged.bias
                setattr(parent, name, nn.Identity())
    for parent in list(copy.modules()):  # in a small network, calling empty layers takes a tenth of the time
        for name, layer in parent.named_children():
            if isinstance(layer, NormThenActivation) and isinstance(layer.norm, nn.Identity):
                setattr(parent, name, layer.act)
    try:
        torch.testing.assert_close(copy(example), expected, rtol=1e-3, atol=1e-3)
    except AssertionError:
        return network
    return copy
