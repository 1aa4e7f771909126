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


def config_differences(earlier: dict[str, Any], later: dict[str, Any]) -> list[str]:
    # An option that only one version of Lightning has is no change by the user.
    shared = earlier["trainer"].keys() & later["trainer"].keys()
    before, now = (
        dict(flatten(config | {"trainer": {key: config["trainer"][key] for key in shared}}))
        for config in (earlier, later)
    )
    return [
        f"  {key}: {before.get(key)!r} → {now.get(key)!r}"
        for key in sorted(before.keys() | now.keys())
        if before.get(key) != now.get(key) and not key.startswith(FREE_TO_CHANGE)
    ]


def require_same_run(run: Run, checkpoint: Checkpoint, record: dict[str, Any]) -> None:
    differences = config_differences(checkpoint.record["config"], record["config"])
    if checkpoint.record["data"] != record["data"]:
        data = [source["config"]["data"] for source in (checkpoint.record, record)]
        sources = " → ".join(str(options["source"] or options["shards"]) for options in data)
        differences.append(f"  data.source: the images or labels differ ({sources})")
    if differences:
        raise InputError(
            "\n".join([f"{run.folder} holds a run that differs from this one:", *differences])
            + "\nUndo the change to continue it, or start a new run with another --trainer.default_root_dir."
        )


def flatten(config: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(config, dict) or (isinstance(config, list) and any(isinstance(item, dict) for item in config)):
        for key, value in config.items() if isinstance(config, dict) else enumerate(config):
            yield from flatten(value, f"{prefix}{key}.")
    else:
        yield prefix[:-1], config
