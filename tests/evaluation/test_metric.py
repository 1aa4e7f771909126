import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_curve
from torch.multiprocessing.reductions import StorageWeakRef

from palm_lightning.errors import InputError
from palm_lightning.evaluation.metrics import comparison, score_record
from palm_lightning.evaluation.metrics.all_pairs import VerificationMetric, measure
from palm_lightning.evaluation.metrics.comparison import Comparison
from palm_lightning.evaluation.metrics.intervals import intervals
from palm_lightning.evaluation.metrics.ranks import enrolments, ranks
from palm_lightning.evaluation.metrics.rates import allowed_accepts, error_rates
from palm_lightning.evaluation.metrics.score_record import ScoreRecord


def dot(first, second):
    return first @ second.T


def embeddings(palms, per_palm, noise, seed=0):
    """Whole numbers, so that scores tie and don't depend on how a product is tiled."""
    random, labels = np.random.default_rng(seed), np.arange(palms * per_palm) // per_palm
    points = random.normal(size=(palms, 16))[labels] + noise * random.normal(size=(len(labels), 16))
    return torch.from_numpy(np.rint(3 * points)).float(), labels


def assert_as_scikit_learn(metrics, genuine, impostor):
    truth = np.r_[np.ones(len(genuine)), np.zeros(len(impostor))]
    far, tar, _ = roc_curve(truth, np.r_[genuine, impostor], drop_intermediate=False)
    assert metrics["eer"] == pytest.approx(np.interp(1, far + tar, far), abs=1e-9)
    assert (metrics["genuine_pairs"], metrics["impostor_pairs"]) == (len(genuine), len(impostor))
    for name, threshold in metrics["threshold_at_far"].items():
        allowed = len(impostor) // 10 ** int(name[3:])
        if not allowed:
            assert threshold is None and metrics["tar_at_far"][name] is None and name in metrics["unmeasured"]
            continue
        assert threshold == np.nextafter(np.sort(impostor)[-allowed - 1], np.float32(np.inf))
        assert metrics["tar_at_far"][name] == pytest.approx(tar[far <= float(name) * (1 + 1e-12)].max())


@given(
    seed=st.integers(0, 999),
    sizes=st.tuples(st.integers(1, 300), st.integers(1, 12_000)),
    gap=st.sampled_from([-9, 0, 2, 30]),
    levels=st.sampled_from([0.01, 1, 10, 1e6]),
    scale=st.sampled_from([1e-30, 1e-4, 1, 1e6]),
    centre=st.sampled_from([0, -5, 0.999]),
)
def test_rates_are_exact_with_ties_and_negative_scores(seed, sizes, gap, levels, scale, centre):
    random = np.random.default_rng(seed)
    genuine, impostor = (
        np.float32(np.rint(random.normal(mean, 1, size) * levels) / levels * scale + centre)
        for mean, size in zip((gap, 0), sizes)
    )
    assert_as_scikit_learn(error_rates(genuine, lambda: np.array_split(impostor, 3)), genuine, impostor)


def test_minus_zero_ties_with_zero():
    genuine, impostor = np.float32([-0.0, 1]), np.float32([0.0] * 5 + [-1] * 15)
    assert_as_scikit_learn(error_rates(genuine, lambda: [impostor]), genuine, impostor)


@pytest.mark.parametrize("cache", [0, 2**30])
def test_the_metric_covers_all_pairs_in_any_order(monkeypatch, cache):
    monkeypatch.setattr(comparison, "TILE", 37)
    monkeypatch.setattr(comparison, "CACHE_BYTES", cache)
    points, palms = embeddings(40, 5, noise=0.8)
    metric = VerificationMetric(dot)
    for batch in torch.randperm(200).split(33):
        metric.update(points[batch], torch.from_numpy(palms)[batch])
    first, second = np.triu_indices(200, 1)
    pairs, same = dot(points, points).numpy()[first, second], palms[first] == palms[second]
    metrics = metric.compute()
    assert_as_scikit_learn(metrics, pairs[same], pairs[~same])
    assert metrics["d_prime"] == pytest.approx(
        (pairs[same].mean() - pairs[~same].mean()) / np.sqrt((pairs[same].var() + pairs[~same].var()) / 2), rel=1e-5
    )


def test_ranks_match_plain_loops(monkeypatch):
    monkeypatch.setattr(comparison, "TILE", 16)
    points, palms = embeddings(15, 5, noise=1.2)
    matrix = dot(points, points).numpy()

    def rank(probe, enrolled):
        best = [matrix[probe, enrolled & (palms == palm)].max() for palm in range(15)]
        return sum(score >= best[palms[probe]] for score in best)

    expected = [
        [0 if enrolled[probe] else rank(probe, enrolled) for probe in range(75)] for enrolled in enrolments(palms)
    ]
    assert ranks(Comparison(dot, points, palms)).tolist() == expected
    gallery = np.arange(75) % 5 < 3
    found = ranks(Comparison(dot, points[~gallery], palms[~gallery], points[gallery], palms[gallery]))
    assert found[0].tolist() == [rank(probe, gallery) for probe in np.flatnonzero(~gallery)]


def test_the_pairs_are_never_all_held(monkeypatch):
    """The blocks are torch's memory, which tracemalloc can't see, so their storage is watched instead."""
    monkeypatch.setattr(comparison, "CACHE_BYTES", 0)
    blocks, held = [], []

    def watched(first, second):
        block = dot(first, second)
        blocks.append((StorageWeakRef(block.untyped_storage()), block.numel()))
        held.append(sum(size for storage, size in blocks if not storage.expired()))
        return block

    assert measure(Comparison(watched, *embeddings(600, 10, noise=1)))["impostor_pairs"] == 17_970_000
    assert 1024**2 <= max(held) <= 3 * 1024**2
    monkeypatch.setattr(comparison, "CACHE_BYTES", 2**30)  # the same watch sees them when they are held
    measure(Comparison(watched, *embeddings(600, 10, noise=1)))
    assert max(held) > 12 * 1024**2


def test_nan_scores_are_refused():
    with pytest.raises(InputError, match="not finite"):
        measure(Comparison(dot, torch.full((4, 2), torch.nan), np.array([0, 0, 1, 1])))


def test_a_bounded_record_is_exact_in_its_tail_and_close_elsewhere(monkeypatch, tmp_path):
    monkeypatch.setattr(score_record, "TAIL", 3000)
    monkeypatch.setattr(score_record, "SAMPLE", 20_000)
    monkeypatch.setattr(comparison, "TILE", 100)
    points, palms = embeddings(100, 6, noise=0.8)
    pairs = Comparison(dot, points, palms)
    ScoreRecord.of(pairs, palms // 2, palms // 2).save(tmp_path / "scores.npz")
    record, exact = ScoreRecord.load(tmp_path / "scores.npz"), measure(pairs)["threshold_at_far"]
    assert [record.threshold(far) for far in (1e-2, 1e-4, 1e-6)] == [exact["1e-2"], exact["1e-4"], None]
    assert record.far(exact["1e-1"]) == pytest.approx(0.1, rel=0.08)


def test_intervals_match_resampling_the_people_literally():
    points, palms = embeddings(40, 5, noise=0.8)
    people, random, matrix = palms // 2, np.random.default_rng(1), dot(points, points).numpy()
    rates = []
    for _ in range(300):
        chosen = random.integers(20, size=20)
        images, copy = (
            np.concatenate([np.flatnonzero(people == person) for person in chosen]),
            np.repeat(np.arange(20), 10),
        )
        first, second = np.triu_indices(200, 1)
        kept = (copy[first] == copy[second]) | (people[images[first]] != people[images[second]])
        first, second = images[first[kept]], images[second[kept]]
        far, tar, _ = roc_curve(palms[first] == palms[second], matrix[first, second])
        rates.append(np.interp(1, far + tar, far))
    ours = intervals(ScoreRecord.of(Comparison(dot, points, palms), people, people))
    assert ours["eer"] == pytest.approx(np.percentile(rates, [2.5, 97.5]), rel=0.12)


def test_a_far_of_one_in_n_needs_exactly_n_pairs():
    assert all((allowed_accepts(1 / n, n - 1), allowed_accepts(1 / n, n)) == (0, 1) for n in range(2, 20_000))
    assert [allowed_accepts(far, 10**12) for far in (0.1, 0.29, 1e-6)] == [10**11, 29 * 10**10, 10**6]
