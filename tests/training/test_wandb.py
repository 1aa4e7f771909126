import json
import struct
import sys

from helpers import TINY, finish, start
from wandb.proto.wandb_internal_pb2 import Record

BLOCK = 32768


def records(path):
    """A .wandb file is a LevelDB log: blocks of chunks, each with a header of seven bytes."""
    content, position, pending = path.read_bytes(), 7, b""
    while position + 7 <= len(content):
        if BLOCK - position % BLOCK < 7:
            position += BLOCK - position % BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", content, position)
        pending += content[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (1, 4):  # a whole record, or its last chunk
            yield Record.FromString(pending)
            pending = b""


def test_without_a_login_it_logs_offline_as_one_run(shards, tmp_path):
    command = [
        "fit",
        "-c",
        TINY,
        "--data.source=100x4",
        "--data.layout=synthetic",
        "--data.fold=2",
        "--data.val_share=0.2",
    ]
    command += ["--trainer.callbacks+=plugins.Faults", "--trainer.limit_train_batches=4"]
    logged_out = {"WANDB_MODE": "online", "HOME": tmp_path, "WANDB_API_KEY": ""}
    finish(start(*command, TERMINATE_AT=5, **logged_out), status=143)
    syncing = finish(start(*command, **logged_out)).partition("wandb login && wandb ")[2].splitlines()[0]
    dry_run = start("-c", f"{sys.executable} -m wandb {syncing} --dry-run", launcher=["sh"], **logged_out)
    assert finish(dry_run).count("offline-run-") == 2

    folders = sorted(tmp_path.glob("runs/tiny-fold2/wandb/offline-run-*"))
    logged = [record for folder in folders for record in records(next(folder.glob("*.wandb")))]
    runs = [record.run for record in logged if record.HasField("run")]
    assert len(folders) == 2 and len({run.run_id for run in runs}) == 1
    assert (runs[0].run_group, runs[0].job_type) == ("tiny", "fold-2")
    config = {
        item.key: item.value_json for record in logged for item in (*record.config.update, *record.run.config.update)
    }
    assert json.loads(config["data"])["batch_size"] == 12
    history = {}
    for item in (item for record in logged for item in record.history.item):
        history.setdefault(item.key or item.nested_key[0], []).append(json.loads(item.value_json))
    train = [f"train/{name}" for name in ("loss", "learning_rate", "images_per_second", "data_wait_share")]
    assert [len(history[key]) for key in train] == [6] * 4  # at each fourth step, and at each epoch's end
    assert len(history["val/eer"]) == len(history["val/threshold_at_far_1e-4"]) == 3
    assert history["test/eer"] == [json.loads((tmp_path / "runs/tiny-fold2/metrics.json").read_text())["eer"]]
    pictures = {path.name.split("_")[0] for folder in folders for path in folder.rglob("*.png")}
    assert pictures == {"det", "scores"} and {"val/det", "val/scores"} <= set(history)
