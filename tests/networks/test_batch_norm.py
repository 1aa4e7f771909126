"""Every run on several GPUs converts its BatchNorm layers, and reverts them at its end."""

import copy
from functools import partial

import pytest
import timm
import torch
from lightning.pytorch.plugins import TorchSyncBatchNorm

from palm_lightning.networks import (
    IR50,
    DescriptorNet,
    KeypointNet,
    MobileFaceNet,
    PalmNet,
    PatchNet,
    Ssd,
    TimmBackbone,
    TinyYolo,
)
from palm_lightning.networks.batch_norm import changed_by_syncing, folded, separate_activations

TIMM = [
    "mobilenetv1_100",
    "mobilenetv3_small_050",
    "efficientnet_b0",
    "regnety_002",
    "densenet121",
    "resnet18",
    "resnetv2_18",
    "ghostnet_050",
    "mobilevit_xxs",
    "repvgg_a0",
    "rexnet_100",
    "cspresnet50",
    "convnext_atto",
]
NETWORKS = {
    "MobileFaceNet": partial(MobileFaceNet, 32),
    "IR50": partial(IR50, 32),
    "PatchNet": PatchNet,
    "DescriptorNet": DescriptorNet,
    "KeypointNet": partial(KeypointNet, size=64),
    "PalmNet": partial(PalmNet, size=64),
    "TinyYolo": partial(TinyYolo, 64),
    **{f"Ssd-{name}": partial(Ssd, name) for name in ("mobilenetv1_100", "mobilenetv2_100", "shufflenet_v2_x1_0")},
    **{name: partial(TimmBackbone, name, size=64, embedding_size=16) for name in TIMM},
}


@torch.no_grad()
def outputs(network, images):
    """In training, and then in evaluation with the statistics that the training step left."""
    torch.manual_seed(0)
    return network.train()(images), network.eval()(images)


@pytest.mark.parametrize("name", NETWORKS)
def test_lightnings_conversion_and_its_revert_change_no_output(name):
    network, syncing = NETWORKS[name](), TorchSyncBatchNorm()
    images = torch.rand(3, network.channels, network.size, network.size)
    converted = syncing.apply(copy.deepcopy(network))
    reverted = syncing.revert(copy.deepcopy(converted))
    assert any(isinstance(layer, torch.nn.SyncBatchNorm) for layer in converted.modules())
    assert converted.state_dict().keys() == reverted.state_dict().keys() == network.state_dict().keys()
    expected = outputs(network, images)
    for changed in (converted, reverted):
        torch.testing.assert_close(outputs(changed, images), expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["mobilenetv4_conv_small", "regnety_002"])
def test_separated_layers_take_timms_weights_and_give_its_outputs(name):
    theirs, ours = timm.create_model(name), separate_activations(timm.create_model(name))
    images = torch.rand(3, 3, 64, 64)
    outputs(theirs, images)
    ours.load_state_dict(theirs.state_dict())
    torch.testing.assert_close(outputs(ours, images), outputs(theirs, images), rtol=0, atol=0)
    assert changed_by_syncing(theirs) and not changed_by_syncing(ours)


class Shortcut(torch.nn.Sequential):
    def forward(self, images):
        features = self[0](images)
        return self[1](features) + features


@pytest.mark.parametrize(("kind", "norms_left"), [(torch.nn.Sequential, 0), (Shortcut, 1)])
def test_folding_keeps_the_outputs_and_leaves_the_original_alone(kind, norms_left):
    torch.manual_seed(0)
    network, images = kind(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4, momentum=1)), torch.rand(2, 3, 9, 9)
    network(images)
    expected, quick = network.eval()(images), folded(network, torch.rand(1, 3, 9, 9))
    assert sum(isinstance(layer, torch.nn.BatchNorm2d) for layer in quick) == norms_left
    torch.testing.assert_close([quick(images), network(images)], [expected] * 2, atol=1e-4, rtol=0)
