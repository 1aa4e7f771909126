import pytest
from hypothesis import given
from hypothesis import strategies as st

from palm_lightning.data.splits import Split
from palm_lightning.errors import InputError


def people(count):
    return [f"{number:03d}" for number in range(1, count + 1)]


def spans(split, count):
    return {name: (int(names[0]), int(names[-1])) for name, names in split.assign(people(count)).items() if names}


def test_the_benchmark_split():
    expected = {"train": (1, 168), "val": (169, 192), "test": (193, 240)}
    assert spans(Split(), 240) == expected
    assert spans(Split(train_subjects="1-168", val_subjects="169-192", test_subjects=["193-239", 240]), 300) == expected


def test_the_papers_splits():
    assert spans(Split(val_share=0), 200) == {"train": (1, 160), "test": (161, 200)}
    assert spans(Split(test_share=0.1), 200) == {"train": (1, 160), "val": (161, 180), "test": (181, 200)}


@given(st.integers(5, 300), st.sampled_from([range(5), range(1, 6)]))
def test_folds_test_everyone_once_and_share_nobody(count, numbers):
    folds = [Split(fold).assign(people(count)) for fold in numbers]
    assert sorted(subject for fold in folds for subject in fold["test"]) == people(count)
    for fold in folds:
        assert all(fold.values())
        assert sorted(fold["train"] + fold["val"] + fold["test"]) == people(count)
    assert Split(5).assign(people(count)) == Split().assign(people(count))


def test_numbers_sort_as_numbers():
    assert Split().assign([str(number) for number in range(1, 11)])["test"] == ["9", "10"]


@pytest.mark.parametrize(
    "options", [{"test_subjects": "900"}, {"test_subjects": "1-5", "val_subjects": "5-6"}, {"fold": 6}]
)
def test_impossible_splits_are_refused(options):
    with pytest.raises(InputError):
        Split(**options).assign(people(20))
