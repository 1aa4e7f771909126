"""How the ranks of a run talk to each other."""

from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

TIMEOUT = timedelta(minutes=10)  # how long a rank waits for one that has gone silent

T = TypeVar("T")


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
