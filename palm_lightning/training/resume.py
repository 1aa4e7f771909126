"""Whether a command continues the run that is in its folder."""

from collections.abc import Iterator
from typing import Any

from palm_lightning.errors import InputError
from palm_lightning.runs import Checkpoint, Run

# Where and how fast a run computes, and what it logs. The data may move too: its content is compared.
FREE_TO_CHANGE = (
    "checkpoint_minutes",
    "ckpt_path",
    "prepare_only",
    "wandb.",
    "data.num_workers",
    "data.shard_samples",
    "data.shards",
    "data.source",
    "model.init_args.compile",
    "trainer.accelerator",
    "trainer.default_root_dir",
    "trainer.devices",
    "trainer.enable_model_summary",
    "trainer.enable_progress_bar",
    "trainer.log_every_n_steps",
    "trainer.logger",
    "trainer.num_nodes",
    "trainer.profiler",
    "trainer.strategy",
)


def require_same_run(run: Run, checkpoint: Checkpoint, record: dict[str, Any]) -> None:
    before, now = (dict(flatten(source["config"])) for source in (checkpoint.record, record))
    differences = [
        f"  {key}: {before.get(key)!r} → {now.get(key)!r}"
        for key in sorted(before.keys() | now.keys())
        if before.get(key) != now.get(key) and not key.startswith(FREE_TO_CHANGE)
    ]
    if checkpoint.record["data"] != record["data"]:
        sources = [config.get("data.source") or config.get("data.shards") for config in (before, now)]
        differences.append(f"  data.source: the images or labels differ ({sources[0]} → {sources[1]})")
    if differences:
        raise InputError(
            "\n".join([f"{run.folder} holds a run that differs from this one:", *differences])
            + "\nUndo the change to continue it, or start a new run with another --trainer.default_root_dir."
        )


def flatten(config: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(config, dict) or (
        isinstance(config, list) and any(isinstance(item, dict) for item in config)
    ):
        for key, value in config.items() if isinstance(config, dict) else enumerate(config):
            yield from flatten(value, f"{prefix}{key}.")
    else:
        yield prefix[:-1], config
