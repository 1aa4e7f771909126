import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from palm_lightning.networks import IR50, MobileFaceNet
from palm_lightning.networks.fused import FusingSequential
from palm_lightning.training.tuning import avoid_slow_cpu_kernels


def step(layers, features, upstream):
    features = features.clone().requires_grad_()
    output = layers(features)
    output.backward(upstream)
    return [output, features.grad, *(parameter.grad for parameter in layers.parameters()), *layers.buffers()]


@given(
    shape=st.tuples(st.integers(2, 5), st.integers(1, 37), st.integers(2, 30), st.integers(2, 30)),
    dtype=st.sampled_from([torch.float32, torch.bfloat16]),
    layout=st.sampled_from([torch.contiguous_format, torch.channels_last]),
)
def test_a_fused_step_equals_pytorchs_in_float64(shape, dtype, layout):
    torch.manual_seed(0)
    plain = nn.Sequential(nn.BatchNorm2d(shape[1]), nn.PReLU(shape[1]))
    for parameter in plain.parameters():
        nn.init.normal_(parameter)
    features, upstream = ((3 * torch.randn(shape) + 2).to(dtype, memory_format=layout) for _ in range(2))
    ours = step(FusingSequential(*copy.deepcopy(plain)), features, upstream)
    assert ours[0].grad_fn.next_functions[0][0].name() == "_FusedBackward"
    for found, expected in zip(ours, step(plain.double(), features.double(), upstream.double()), strict=True):
        tolerance = 5e-3 if found.dtype == torch.bfloat16 else 1e-4
        torch.testing.assert_close(found.double(), expected.double(), rtol=tolerance, atol=20 * tolerance)


@pytest.mark.parametrize("kind", [MobileFaceNet, IR50])
def test_tuning_changes_neither_a_networks_keys_nor_its_outputs(kind):
    torch.manual_seed(0)
    plain, images = kind(size=32), torch.rand(6, 3, 32, 32)
    avoid_slow_cpu_kernels(tuned := copy.deepcopy(plain))
    assert any(isinstance(layer, FusingSequential) for layer in tuned.modules())
    for training in (True, False):
        outputs = []
        for network in (plain, tuned):
            torch.manual_seed(1)
            outputs.append(network.train(training)(images))
        torch.testing.assert_close(*outputs, rtol=1e-3, atol=1e-3)
    torch.testing.assert_close(plain.state_dict(), tuned.state_dict(), rtol=1e-3, atol=1e-3)
