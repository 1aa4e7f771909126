import pytest
import torch
from helpers import gaps_alone, hands
from pytorch_metric_learning.losses import ArcFaceLoss, CosFaceLoss
from torchvision.ops import batched_nms

from palm_lightning.geometry import frame_error, frame_of, rescale
from palm_lightning.networks import IR50, KeypointNet, MobileFaceNet, PalmNet, Ssd, TimmBackbone, TinyYolo
from palm_lightning.networks.layers import dry_run
from palm_lightning.networks.losses import apply_loss


def millions(network):
    return sum(parameter.numel() for parameter in network.parameters()) / 1e6


def test_the_papers_networks_have_their_published_sizes():
    assert millions(MobileFaceNet(112, 128)) == pytest.approx(0.99, rel=0.02)
    assert millions(IR50(112)) == pytest.approx(43.6, rel=0.01)
    assert millions(TinyYolo()) == pytest.approx(8.67, rel=0.01)
    assert dry_run(MobileFaceNet(), 3, 224).shape == (2, 512)


@pytest.mark.parametrize(
    "name", ["resnet18", "convnext_atto", "vit_tiny_patch16_224", "densenet121", "mobilenetv3_small_050"]
)
def test_timm_models_train_every_parameter_that_they_keep(name):
    backbone = TimmBackbone(name, pretrained=False, size=64, embedding_size=16)
    embeddings = backbone(backbone.fit_input(torch.rand(3, 3, 50, 50)))
    embeddings.square().sum().backward()
    assert embeddings.shape == (3, 16)
    assert all(parameter.grad is not None for parameter in backbone.parameters() if parameter.requires_grad)


@pytest.mark.parametrize("loss_class", [ArcFaceLoss, CosFaceLoss])
def test_the_margin_losses_equal_the_librarys(loss_class):
    torch.manual_seed(0)
    loss, labels = loss_class(num_classes=7, embedding_size=3), torch.randint(7, (200,))
    embeddings = torch.randn(200, 3, requires_grad=True)
    ours, theirs = apply_loss(loss, embeddings, labels), loss(embeddings, labels)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        *(torch.autograd.grad(value, [embeddings, loss.W]) for value in (ours, theirs)), atol=1e-4, rtol=1e-3
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: KeypointNet(pretrained=False, size=128),
        lambda: PalmNet(pretrained=False),
        lambda: TinyYolo(256),
        lambda: Ssd(pretrained=False, size=300),
    ],
    ids=["keypoints", "palm", "yolo", "ssd"],
)
def test_outputs_that_minimise_the_loss_decode_to_the_labels(make):
    torch.manual_seed(0)
    network, (pixels, gaps) = make(), hands(1, 0, 1)[0]
    gaps = torch.stack(
        [rescale(torch.from_numpy(gaps), network.size / max(pixels.shape)), torch.full((3, 2), torch.nan)]
    )
    outputs = dry_run(network, 3, network.size)
    free = [
        tensor.mul_(0.01 if isinstance(network, Ssd) else 1).requires_grad_()
        for tensor in (outputs.values() if isinstance(outputs, dict) else outputs)
    ]
    optimizer = torch.optim.Adam(free)
    for step in range(250):
        optimizer.param_groups[0]["lr"] = 0.3 * (1 - step / 250) ** 2
        optimizer.zero_grad()
        network.loss(outputs, gaps_alone(gaps)).backward()
        optimizer.step()
    found = network.hands(outputs, 1)
    assert frame_error(frame_of(found.gaps[0, 0]), frame_of(gaps[0])).max() < 0.05
    assert found.confidence[0, 0] >= network.threshold > found.confidence[1, 0]


def test_suppression_equals_torchvisions():
    torch.manual_seed(0)
    network, corners, scores = TinyYolo(64), torch.rand(1, 100, 2) * 60, torch.rand(1, 100, 2)
    boxes = torch.cat([corners, corners + 30], dim=-1)
    network.candidates = lambda _: (boxes, scores)
    found = {key: value[0] for key, value in network.boxes(None).items()}
    kept = batched_nms(found["boxes"], scores.flatten().topk(100).values, found["labels"], 0.45)
    assert found["scores"].nonzero()[:, 0].tolist() == kept.tolist()
