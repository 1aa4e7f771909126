"""BatchNorm and PReLU in one step, for training on a CPU.

The two are bound by memory, and as PyTorch runs them they take more of MobileFaceNet's step than its convolutions
do. Fused, they read each activation twice on the way forward and twice on the way back, and store only their input.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from numba.extending import overload
from torch import Tensor, nn

from palm_lightning.networks.layers import eager_on_cpu

_BLOCK = 512  # pixels that are summed in float32, before their sums are in float64


class FusingSequential(nn.Sequential):
    """Takes the place of a `Sequential`, with the same weights and results."""

    def forward(self, features: Tensor) -> Tensor:
        layers = list(self)
        while layers:
            layer = layers.pop(0)
            if layers and layer.training and _has_kernel(features) and can_fuse(layer, layers[0]):
                features = _fused_step(features, layer, layers.pop(0))
            else:
                features = layer(features)
        return features


def can_fuse(norm: nn.Module, activation: nn.Module) -> bool:
    return (
        type(norm) is nn.BatchNorm2d
        and type(activation) is nn.PReLU
        and norm.affine
        and norm.track_running_stats
        and norm.momentum is not None
        and activation.num_parameters == norm.num_features
    )


def _has_kernel(features: Tensor) -> bool:
    return eager_on_cpu(features) and features.dtype in (torch.float32, torch.bfloat16)


def _fused_step(features: Tensor, norm: Any, activation: Any) -> Tensor:
    """`activation(norm(features))` in training mode, with `norm`'s running statistics updated."""
    rows = features.permute(0, 2, 3, 1).contiguous()
    count = rows[..., 0].numel()
    mean, square = _run(_moments, [rows], torch.empty(0), sums=2) / count
    variance = (square - mean**2).clamp(min=0)
    norm.running_mean.lerp_(mean.float(), norm.momentum)
    norm.running_var.lerp_(variance.float() * count / (count - 1), norm.momentum)
    norm.num_batches_tracked += 1
    statistics = mean.float(), (variance + norm.eps).rsqrt().float()
    return _Fused.apply(rows, *statistics, norm.weight, norm.bias, activation.weight).permute(0, 3, 1, 2)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, *per_channel: Tensor) -> Tensor:
        table, output = torch.stack(per_channel), torch.empty_like(rows)
        context.save_for_backward(rows, table)
        _run(_activate, [rows, output], table)
        return output

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (rows, table), upstream = context.saved_tensors, gradients[0].contiguous()
        weight, bias, slope = _run(_parameter_gradients, [rows, upstream], table, sums=3).float()
        gradient, count = torch.empty_like(rows), rows[..., 0].numel()
        _run(_input_gradient, [rows, upstream, gradient], torch.cat([table, torch.stack([weight, bias]) / count]))
        return gradient, None, None, weight, bias, slope


def _run(kernel: Callable[..., None], tensors: list[Tensor], table: Tensor, sums: int = 0) -> Tensor:
    """Shares the pixels among PyTorch's number of threads. Returns the kernel's `sums` for each channel."""
    channels, threads = tensors[0].shape[-1], torch.get_num_threads()
    arrays = [_as_array(tensor).reshape(-1, channels) for tensor in tensors]
    per_channel, blocks = _as_array(table), -(-len(arrays[0]) // _BLOCK)
    totals, step = np.zeros((blocks, sums, channels), np.float32), -(-blocks // (4 * threads))

    def work(first: int) -> None:
        pixels = slice(first * _BLOCK, (first + step) * _BLOCK)
        kernel(*(array[pixels] for array in arrays), per_channel, totals[first : first + step])

    list(_pool(threads).map(work, range(0, blocks, step)))
    return torch.from_numpy(totals.sum(0, np.float64))


_pool = cache(ThreadPoolExecutor)


def _as_array(tensor: Tensor) -> np.ndarray:
    """NumPy has no bfloat16, so those are seen as the upper halves of float32s."""
    return (tensor.detach().view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor.detach()).numpy()


def _read(value: Any) -> Any:
    """A stored value as a float32. Numba picks one of the forms below by its type."""


def _stored(value: Any, like: Any) -> Any:
    """A float32 as the array `like` stores it."""


@overload(_read)
def _read_as_float32(value):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    if value == numba.uint16:
        return lambda value: np.uint32(np.uint32(value) << np.uint32(16)).view(np.float32)
    return lambda value: value


@overload(_stored)
def _round_to_stored(value, like):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    if like.dtype == numba.uint16:
        return lambda value, like: np.uint32(np.float32(value).view(np.uint32) + np.uint32(0x8000)) >> np.uint32(16)
    return lambda value, like: value


_kernel = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})


@_kernel
def _moments(rows: np.ndarray, table: np.ndarray, totals: np.ndarray) -> None:
    for pixel in range(len(rows)):
        first, second = totals[pixel // _BLOCK, 0], totals[pixel // _BLOCK, 1]
        for c in range(rows.shape[1]):
            value = _read(rows[pixel, c])
            first[c] += value
            second[c] += value * value


@_kernel
def _activate(rows: np.ndarray, output: np.ndarray, table: np.ndarray, totals: np.ndarray) -> None:
    mean, inverse, weight, bias, slope = table[0], table[1], table[2], table[3], table[4]
    for pixel in range(len(rows)):
        for c in range(rows.shape[1]):
            value = (_read(rows[pixel, c]) - mean[c]) * inverse[c] * weight[c] + bias[c]
            lowered = value * slope[c]
            output[pixel, c] = _stored(value if value > 0 else lowered, output)


@_kernel
def _parameter_gradients(rows: np.ndarray, upstream: np.ndarray, table: np.ndarray, totals: np.ndarray) -> None:
    mean, inverse, weight, bias, slope = table[0], table[1], table[2], table[3], table[4]
    for pixel in range(len(rows)):
        sums = totals[pixel // _BLOCK]
        for c in range(rows.shape[1]):
            standard, given = (_read(rows[pixel, c]) - mean[c]) * inverse[c], _read(upstream[pixel, c])
            value, lowered = standard * weight[c] + bias[c], given * slope[c]
            through = given if value > 0 else lowered
            sums[0, c] += through * standard
            sums[1, c] += through
            sums[2, c] += given * min(value, np.float32(0))


@_kernel
def _input_gradient(
    rows: np.ndarray, upstream: np.ndarray, gradient: np.ndarray, table: np.ndarray, totals: np.ndarray
) -> None:
    mean, inverse, weight, bias, slope = table[0], table[1], table[2], table[3], table[4]
    along_weight, along_bias = table[5], table[6]
    for pixel in range(len(rows)):
        for c in range(rows.shape[1]):
            standard, given = (_read(rows[pixel, c]) - mean[c]) * inverse[c], _read(upstream[pixel, c])
            lowered = given * slope[c]
            through = given if standard * weight[c] + bias[c] > 0 else lowered
            centred = through - along_bias[c] - standard * along_weight[c]
            gradient[pixel, c] = _stored(centred * weight[c] * inverse[c], gradient)
