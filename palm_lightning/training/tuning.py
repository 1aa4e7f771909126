"""The settings that make the default path fast on each kind of machine."""

import os
from itertools import pairwise

import torch
from torch import Tensor, nn

from palm_lightning.data.workers import usable_cores
from palm_lightning.training.fused import FusingSequential, can_fuse


class _Float32Conv2d(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.float()).to(input.dtype)


def avoid_slow_cpu_kernels(network: nn.Module) -> None:
    for layer in network.modules():
        # oneDNN has no fast bfloat16 gradient for a depthwise convolution that is wide or strided.
        if type(layer) is nn.Conv2d and layer.groups > 1 and (layer.kernel_size[0] > 3 or layer.stride[0] > 1):
            layer.__class__ = _Float32Conv2d
        elif type(layer) is nn.Sequential and any(can_fuse(*pair) for pair in pairwise(layer)):
            layer.__class__ = FusingSequential


def default_precision(on_gpu: bool) -> str:
    if on_gpu:
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    # Without these instructions bfloat16 is emulated, and slower than float32.
    native = torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu._is_avx512_bf16_supported()
    return "bf16-mixed" if native else "32-true"


def default_workers(on_gpu: bool, ranks_here: int) -> int:
    """A CPU trains far more slowly than it decodes, so its cores are better spent on the network."""
    cores = int(os.environ.get("SLURM_CPUS_PER_TASK", 0)) or usable_cores() // ranks_here
    return max(1, min(cores - 1, 12)) if on_gpu else cores // 8
