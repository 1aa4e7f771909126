import shutil
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from palm_lightning.data.loader import Decoder, batches, unwrap
from palm_lightning.data.sampler import EvaluationSampler, Portion, TrainingSampler
from palm_lightning.data.shards import Shards
from palm_lightning.errors import InputError


def order(shards, batch_size=12, seed=0, rank=0, world_size=1, position=(0, 0), rows=173):
    return TrainingSampler([Portion(Shards(shards), np.arange(rows))], batch_size, seed, rank, world_size, *position)


def rows_of(tasks):
    return np.array([task.items[:, 1] for task in tasks])


@given(
    ranks=st.integers(1, 7),
    share=st.integers(1, 5),
    seed=st.integers(0, 99),
    epoch=st.integers(0, 9),
    step=st.integers(0, 3),
)
def test_ranks_slice_one_order_from_any_step(shards, ranks, share, seed, epoch, step):
    whole = rows_of(order(shards, ranks * share, seed, position=(epoch, 0)))
    slices = [rows_of(order(shards, ranks * share, seed, rank, ranks, (epoch, step))) for rank in range(ranks)]
    assert np.array_equal(np.concatenate(slices, axis=1), whole[step:])
    assert len(np.unique(whole)) == whole.size == 173 - 173 % (ranks * share)


def test_epochs_differ_and_batches_mix_the_palms(shards):
    first, second = (rows_of(order(shards, position=(epoch, 0))) for epoch in (0, 1))
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.25
    assert np.mean([len(set(Shards(shards).index["palm"][batch])) for batch in first]) > 10


def test_reads_stay_within_a_window_of_shards(cli):
    cli("prepare", "synthetic", "30x2", "many", "--shard-samples", 2)
    visited = Shards("many").index["shard"][rows_of(order("many", 8, rows=120)).ravel()]
    assert len(set(visited[:32])) == 16


def test_pixels_and_draws_do_not_depend_on_ranks_or_workers(shards):
    decoder = Decoder([Shards(shards)])
    whole = list(batches(decoder, order(shards, position=(1, 11))))
    parts = [
        list(batches(decoder, order(shards, rank=rank, world_size=3, position=(1, 11)), workers=rank))
        for rank in range(3)
    ]
    assert len(whole) == 3
    for step, batch in enumerate(whole):
        for key in ("images", "draws", "palm"):
            assert torch.equal(batch[key], torch.cat([part[step][key] for part in parts]))


@given(count=st.integers(1, 100), ranks=st.integers(1, 9))
def test_validation_sees_each_sample_once_in_equal_batch_counts(count, ranks):
    dealt = [EvaluationSampler(np.arange(count), 8, rank, ranks) for rank in range(ranks)]
    assert len({len(tasks) for tasks in dealt}) == 1
    assert sorted(row for tasks in dealt for task in tasks if not task.padding for row in task.items[:, 1]) == list(
        range(count)
    )


def test_an_epoch_never_holds_the_images(shards):
    tracemalloc.start()
    for _ in batches(Decoder([Shards(shards)]), order(shards, 4, rows=240)):
        pass
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 240 * 128 * 128 * 3 / 8


def test_an_uneven_batch_is_refused_with_the_nearest_sizes(shards):
    with pytest.raises(InputError, match="Use 63 or 66"):
        order(shards, 64, world_size=3)


@pytest.mark.parametrize("damage", ["missing", "truncated", "overwritten"])
def test_a_damaged_shard_stops_the_stream_with_its_name(shards, tmp_path, damage):
    tar = shutil.copytree(shards, tmp_path / "copy") / "shard-000001.tar"
    content = tar.read_bytes()
    tar.unlink()
    if damage != "missing":
        tar.write_bytes(content[:-20000] if damage == "truncated" else content[:900] + b"\1\2\3" + content[903:])
    with pytest.raises(InputError, match=r"^\S+shard-000001\.tar"):
        list(map(unwrap, batches(Decoder([Shards("copy").require("rois")]), order("copy", rows=240), workers=1)))


@pytest.mark.parametrize("side", [40, 100, 128, 200])
def test_a_batch_holds_the_decoders_pixels_at_any_size(shards, side):
    prepared = Shards(shards)
    images = Decoder([prepared], side)[EvaluationSampler(np.arange(3)).tasks[0]]["images"].permute(0, 2, 3, 1).numpy()
    expected = np.stack([prepared.photo(row).resized((side, side)) for row in range(3)])
    assert np.abs(images.astype(int) - expected).max() <= 2
