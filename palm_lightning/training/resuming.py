"""What makes a resumed run repeat an uninterrupted one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer

_COUNTERS = ("ready", "started", "processed", "completed")


@contextmanager
def seeded(seed: Sequence[int], device: torch.device) -> Iterator[None]:
    """The device's random numbers follow from `seed`, and are afterwards as they were."""
    generator = torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
    before = generator.get_state()
    generator.manual_seed(int(np.random.SeedSequence(seed).generate_state(1)[0]))
    try:
        yield
    finally:
        generator.set_state(before)


def position_of(trainer: Trainer) -> tuple[int, int]:
    """The epoch and the step of the next training batch, from whichever hook it is asked."""
    loop: Any = trainer.fit_loop
    done, epoch = loop.epoch_loop.batch_progress.current.processed, loop.epoch_progress.current.started - 1
    if not done:
        return trainer.current_epoch, 0
    return (epoch, done) if done < trainer.num_training_batches else (epoch + 1, 0)


def is_last_step(trainer: Trainer) -> bool:
    """Whether no training step will follow the one that has just been done."""
    stopped = trainer.should_stop and trainer.fit_loop._can_stop_early
    return stopped or trainer.global_step == trainer.max_steps or position_of(trainer)[0] == trainer.max_epochs


def align_loop(checkpoint: dict[str, Any], trainer: Trainer, position: Sequence[int]) -> None:
    """Sets the counters in a checkpoint that is being loaded so that training goes on from `position`.

    Lightning guesses from them which hook saved the checkpoint. Under `max_steps`, or after an earlier resume,
    it guesses wrong, and then skips an epoch or runs past the end of one.
    """
    loop, (epoch, step) = checkpoint["loops"]["fit_loop"], position
    begun = epoch + bool(step)
    epochs = dict(zip(_COUNTERS, (begun, begun, epoch, epoch)))
    loop["epoch_progress"] = {"total": epochs, "current": dict(epochs)}
    # Where Lightning restarts its loop, it completes the last step itself, as after `on_train_batch_end`.
    pending = int(step > 0 or trainer.max_steps != -1)
    batches = loop["epoch_loop.batch_progress"]
    for scope, done in (("total", batches["total"]["processed"]), ("current", step)):
        batches[scope] = dict(zip(_COUNTERS, (done, done, done, done - pending)))
    batches["is_last_batch"] = False
    loop["epoch_loop.state_dict"]["_batches_that_stepped"] = checkpoint["global_step"] - pending
