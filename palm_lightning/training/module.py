"""What the verifier and the detector share: optimiser, starting weights, seeding and compilation."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from palm_lightning.data.augment import Augmentation, Draws
from palm_lightning.data.people import merge_people
from palm_lightning.data.stream import Batch
from palm_lightning.errors import InputError
from palm_lightning.networks.base import Network
from palm_lightning.networks.batch_norm import changed_by_syncing
from palm_lightning.runs import FORMAT, RECORD, Checkpoint
from palm_lightning.training.data import PalmData
from palm_lightning.training.schedules import Cosine, Schedule
from palm_lightning.training.tuning import avoid_slow_cpu_kernels

OptimizerFactory = Callable[[Iterable], torch.optim.Optimizer]


class PalmModule(LightningModule):
    """
    Args:
        augment: Operations on each training batch, in order.
        optimizer: Any of torch's, by name or class path.
        schedule: The learning rate's course. By default a cosine with warm-up.
        init_from: A run whose weights start this one. The identities may all be new.
        compile: Compile the network, which takes a minute or two.
    """

    kind: ClassVar[str]
    data_kind: ClassVar[str]
    model_key: ClassVar[str]  # the submodule that is the trained model; the rest only serves training

    def __init__(
        self,
        augment: list[Augmentation] | None = None,
        optimizer: OptimizerFactory = torch.optim.AdamW,
        schedule: Schedule | None = None,
        init_from: str | None = None,
        compile: bool | None = None,
    ) -> None:
        super().__init__()
        self.augmentations = nn.ModuleList(augment or [])
        self.make_optimizer, self.schedule = optimizer, schedule or Cosine()
        self.init_from, self.wants_compiling = init_from, compile
        self.record: dict[str, Any] = {"format": FORMAT, "kind": self.kind, "trained_on": None}

    @property
    def network(self) -> Network:
        raise NotImplementedError

    @property
    def data(self) -> PalmData:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    def augment(self, images: Tensor, draws: Draws) -> Tensor:
        for augmentation in self.augmentations:
            images = augmentation(images, draws)
        return images

    def full_precision(self) -> torch.autocast:
        return torch.autocast(self.device.type, enabled=False)

    def start_new_run(self, data: PalmData) -> None:
        if self.init_from:
            self.restore(Checkpoint(self.init_from))
        else:
            self.network.load_pretrained()
        self.record["trained_on"] = merge_people([self.record["trained_on"], data.trained_on()])

    def restore(self, checkpoint: Checkpoint) -> None:
        checkpoint.require(self.kind).load_into(self.get_submodule(self.model_key), f"{self.model_key}.")
        self.record["trained_on"] = checkpoint.record["trained_on"]

    def setup(self, stage: str) -> None:
        if getattr(self.trainer.strategy, "_layer_sync", None) and (changed := changed_by_syncing(self)):
            raise InputError(f"Synchronising BatchNorm would change {changed[0]}. Set sync_batchnorm to false.")
        self.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def configure_optimizers(self) -> Any:
        optimizer = self.make_optimizer([parameter for parameter in self.parameters() if parameter.requires_grad])
        has_fused_kernel = type(optimizer) in (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW)
        if has_fused_kernel and not self.trainer.gradient_clip_val:  # Lightning can't clip for a fused one
            accepted = inspect.signature(type(optimizer)).parameters
            options: dict[str, Any] = {key: value for key, value in optimizer.defaults.items() if key in accepted}
            options.update(fused=True, foreach=None)
            optimizer = type(optimizer)(optimizer.param_groups[0]["params"], **options)
        steps = self.trainer.estimated_stepping_batches
        if not 0 < steps < float("inf"):
            raise InputError("The schedule needs the run's length. Set --trainer.max_epochs above 0.")
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: self.schedule.factor(step / steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def on_train_start(self) -> None:
        on_gpu = self.device.type == "cuda"
        if not on_gpu:
            avoid_slow_cpu_kernels(self.network)
        # The network alone: compiled, the augmentation is several times slower.
        self.run_network: Callable[[Tensor], Any] = self.network.__call__
        if self.wants_compiling:
            # CUDA graphs remove the launch cost of many small kernels, but reuse their gradients' memory.
            graphs = on_gpu and self.trainer.world_size == 1 and self.trainer.accumulate_grad_batches == 1
            self.run_network = torch.compile(
                self.run_network, dynamic=False, mode="reduce-overhead" if graphs else None
            )

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        # Dropout follows from the step too, so that a resumed run repeats an uninterrupted one.
        place = [self.data.seed, self.current_epoch, batch_idx, self.global_rank]
        on_gpu = self.device.type == "cuda"
        generator = torch.cuda.default_generators[self.device.index] if on_gpu else torch.default_generator
        generator.manual_seed(int(np.random.SeedSequence(place).generate_state(1)[0]))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[RECORD] = self.record

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.record["trained_on"] = checkpoint[RECORD]["trained_on"]
