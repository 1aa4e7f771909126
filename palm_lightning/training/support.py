"""The Trainer's settings that would give a wrong result, and why."""

from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy
from torch import nn

from palm_lightning.errors import InputError
from palm_lightning.networks.batch_norm import changed_by_syncing


def require_supported(trainer: Trainer, module: nn.Module) -> None:
    if trainer.precision not in ("32-true", "64-true", "16-mixed", "bf16-mixed"):
        raise InputError(
            f"Precision {trainer.precision} would round the weights, the labelled points and the scores. "
            "Use `precision=bf16-mixed` or `precision=16-mixed`, which keep those in float32."
        )
    strategy = trainer.strategy
    if not isinstance(strategy, SingleDeviceStrategy | DDPStrategy) or isinstance(strategy, DeepSpeedStrategy):
        raise InputError(
            f"{type(strategy).__name__} divides the model, but scoring needs all of it. Use `strategy=ddp`."
        )
    if getattr(strategy, "_layer_sync", None) and (changed := changed_by_syncing(module)):
        raise InputError(
            f"Synchronising BatchNorm would replace {changed[0]} with a plain BatchNorm, and so change the network. "
            "Set `sync_batchnorm=False`, or pass a timm model through networks.batch_norm.separate_activations."
        )
