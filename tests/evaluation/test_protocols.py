import numpy as np
import pytest

from palm_lightning.data.shards import Shards
from palm_lightning.errors import InputError
from palm_lightning.evaluation.protocols import selections, trials


def test_the_papers_selections():
    assert [sorted(chosen) for chosen in selections(10, 3)] == [[1, 2, 3], [8, 9, 10], [3, 6, 9], [2, 5, 8]]
    assert selections(6, 2) == [[1, 4], [2, 5], [2, 5], [3, 6]]


def test_trials_divide_the_rows(shards):
    data, rows = Shards(shards), np.arange(8, 40)
    (session,) = trials("cross-session", data, rows)
    assert {data.name(row)[-2:] for row in session.gallery} == {"01", "02"}
    for trial in [session, *trials("k-sample", data, rows, k=3)]:
        assert sorted([*trial.gallery, *trial.probes]) == list(rows)
    assert np.bincount(data.index["palm"][trial.gallery])[2:].tolist() == [3] * 8
    with pytest.raises(InputError, match="two devices"):
        trials("cross-device", data, rows)
