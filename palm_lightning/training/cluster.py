"""Running on several processes: which launcher started them, and how they talk."""

import os
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from lightning.pytorch.plugins.environments import SLURMEnvironment, TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy

TIMEOUT = timedelta(minutes=10)  # how long a rank waits for one that has gone silent

T = TypeVar("T")


def launch_options(options: dict[str, Any]) -> dict[str, Any]:
    """The Trainer's accelerator, devices, nodes and strategy, filled in from `torchrun` or `srun`."""
    accelerator, devices, nodes = options["accelerator"], options["devices"], options["num_nodes"]
    if accelerator in ("auto", "gpu"):
        accelerator = "cuda" if accelerator == "gpu" or torch.cuda.is_available() else "cpu"
    plugins = options["plugins"] or []
    plugins = plugins if isinstance(plugins, list) else [plugins]
    launched = None
    if TorchElasticEnvironment.detect():
        launched = (int(os.environ["WORLD_SIZE"]), int(os.environ["WORLD_SIZE"]) // int(os.environ["LOCAL_WORLD_SIZE"]))
    elif SLURMEnvironment.detect():
        launched = int(os.environ["SLURM_NTASKS"]), int(os.environ.get("SLURM_NNODES", 1))
        # Lightning's own requeue saves inside the signal handler, where ranks deadlock.
        plugins = [*plugins, SLURMEnvironment(auto_requeue=False)]
    if devices == "auto" and launched:
        devices, nodes = launched[0] // launched[1], launched[1]
    elif devices in ("auto", -1):
        devices = torch.cuda.device_count() if accelerator == "cuda" else 1

    several = nodes > 1 or (len(devices) > 1 if isinstance(devices, list) else "," in str(devices) or int(devices) > 1)
    strategy = options["strategy"]
    if strategy == "ddp" or (strategy == "auto" and several):
        strategy = DDPStrategy(timeout=TIMEOUT, gradient_as_bucket_view=True)
    return {
        "accelerator": accelerator,
        "devices": devices,
        "num_nodes": nodes,
        "strategy": strategy,
        "plugins": plugins,
        "sync_batchnorm": options["sync_batchnorm"] and accelerator == "cuda" and strategy != "auto",
        "use_distributed_sampler": False,  # the stream slices each batch itself
    }


def gather_objects(item: T) -> list[T]:
    if not dist.is_initialized():
        return [item]
    items: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(items, item)
    return items


class Agreement:
    """Lets ranks agree on flags after each step, on the CPU, so that no GPU waits for it."""

    def __init__(self) -> None:
        several = dist.is_initialized() and dist.get_world_size() > 1
        self.group: Any = dist.new_group(backend="gloo", timeout=TIMEOUT) if several else None

    def any(self, *flags: bool) -> list[bool]:
        """Each flag, true if it is on any rank."""
        if self.group is None:
            return list(flags)
        votes = torch.tensor(flags, dtype=torch.int32)
        dist.all_reduce(votes, group=self.group)
        return (votes > 0).tolist()
