"""The settings that make the default path fast on each kind of machine."""

import ctypes
import os
import platform
import shutil

import torch
from torch import Tensor, nn

from palm_lightning.data.workers import usable_cores

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
# Compiling takes a minute or two, and about halves a step. These are the runs long enough to gain.
_CPU_COMPILE_FLOPS = 3e13  # forward passes alone


def keep_freed_memory() -> None:
    """glibc returns each large activation to the kernel, which then zeroes it again for the next step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


class _Float32Conv2d(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.float()).to(input.dtype)


def avoid_slow_cpu_kernels(network: nn.Module) -> None:
    """oneDNN has no fast bfloat16 gradient for a wide depthwise convolution: one took half of a step."""
    for layer in network.modules():
        if type(layer) is nn.Conv2d and layer.groups > 1 and layer.kernel_size[0] > 3:
            layer.__class__ = _Float32Conv2d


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


def compiling_pays(on_gpu: bool, steps: int, flops_per_step: float) -> bool:
    """Only on a CPU, since compiling for a GPU has not been measured."""
    has_compiler = shutil.which(os.environ.get("CXX", "g++")) is not None
    return not on_gpu and has_compiler and steps * flops_per_step >= _CPU_COMPILE_FLOPS
