"""Keeping a network the same when its BatchNorm layers are synchronised across GPUs.

PyTorch's conversion replaces every subclass of BatchNorm with a plain one, and Lightning's revert does so again.
timm's `BatchNormAct2d` is such a subclass, and would lose its activation without a word.
"""

from typing import Any

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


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
