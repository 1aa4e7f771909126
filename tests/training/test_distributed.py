import json
import socket
import sys

import numpy as np
import pytest
from helpers import TINY, finish, last_checkpoint, start

from palm_lightning.cli.config.changes import flatten
from palm_lightning.data.sampler import Portion, TrainingSampler
from palm_lightning.data.shards import Shards

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.mark.parametrize("processes", [2, 3])
def test_any_number_of_processes_gives_the_same_metrics(trained, tmp_path, processes):
    """Two are started by Lightning and three by torchrun. Of three, one has no batch of its own."""
    command = ["test", "-c", trained / "config.yaml", "--ckpt_path", trained, "--trainer.default_root_dir=out"]
    launcher = [*TORCHRUN, f"--master-port={free_port()}", "--nproc-per-node=3", "-m", "palm_lightning"]
    process = (
        start(*command, "--trainer.devices=2", GLOO_SOCKET_IFNAME="lo")
        if processes == 2
        else start(*command, launcher=launcher, GLOO_SOCKET_IFNAME="lo")
    )
    finish(process)
    ours, alone = (dict(flatten(json.loads((run / "metrics.json").read_text()))) for run in (tmp_path / "out", trained))
    assert ours == {
        key: pytest.approx(value, rel=1e-5) if type(value) is float else value for key, value in alone.items()
    }


def test_two_nodes_fail_together_and_resume_on_any_number(cli, tmp_path, monkeypatch):
    command = [
        "fit",
        "-c",
        TINY,
        "--data.layout=synthetic",
        "--data.source=30x4",
        "--data.shards=shards",
        "--trainer.callbacks+=plugins.Faults",
    ]

    def nodes(**fault):
        port = free_port()
        return [
            start(
                *command,
                "--checkpoint_minutes=0",
                "--data.num_workers=1",
                "--trainer.num_nodes=2",
                MASTER_ADDR="127.0.0.1",
                MASTER_PORT=port,
                NODE_RANK=rank,
                GLOO_SOCKET_IFNAME="lo",
                SAMPLE_LOG=tmp_path,
                **fault if rank else {},
            )
            for rank in (0, 1)
        ]

    survivor, killed = nodes(KILL_AT=5)  # both also ask for the one shard at once
    finish(killed, status=-9)
    finish(survivor, status=1, timeout=60)
    assert last_checkpoint(tmp_path / "runs/tiny")["global_step"] == 5

    monkeypatch.setenv("TERMINATE_AT", "16")
    monkeypatch.setenv("SAMPLE_LOG", str(tmp_path))
    (tmp_path / "rank0").rename(tmp_path / "first")
    assert "from step 5" in cli(*command, status=143)
    (tmp_path / "rank0").rename(tmp_path / "alone")
    assert "Results on the test set" in "".join(map(finish, nodes()))

    seen = {step: [] for step in range(42)}
    for log, steps in (
        ("first", range(5)),
        ("alone", range(5, 17)),
        ("rank0", range(17, 42)),
        ("rank1", [*range(5), *range(17, 42)]),
    ):
        for step, *rows in (map(int, line.split()) for line in (tmp_path / log).read_text().splitlines()):
            seen[step] += rows if step in steps else []
    order = TrainingSampler([Portion(Shards("shards"), np.arange(168))], 12, seed=0)
    assert (
        list(seen.values())
        == np.concatenate([order.epoch_items(epoch)[:, 1] for epoch in range(3)]).reshape(42, 12).tolist()
    )
