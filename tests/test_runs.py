import pickle

import pytest
import torch

from palm_lightning.errors import InputError
from palm_lightning.matchers.named import trained_matcher
from palm_lightning.runs import RECORD, Checkpoint


def edited(trained, path, change):
    content = torch.load(trained / "checkpoints/best.ckpt", weights_only=True)
    change(content)
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(content, path)
    return path


def naming(class_path, **arguments):
    return lambda content: content["hyper_parameters"].update(
        backbone={"class_path": class_path, "init_args": arguments}
    )


def test_a_pickled_call_is_not_run(tmp_path):
    class Call:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "x.ckpt").write_bytes(pickle.dumps(Call(), protocol=2))
    with pytest.raises(InputError, match="more than weights"):
        Checkpoint(tmp_path / "x.ckpt")
    assert not (tmp_path / "ran").exists()


def test_only_networks_are_instantiated(trained, tmp_path):
    with pytest.raises(InputError, match="not a Module"):
        trained_matcher(edited(trained, tmp_path / "run/x.ckpt", naming("logging.FileHandler", filename="ran")))
    assert not (tmp_path / "ran").exists()


def test_code_that_came_with_a_run_is_not_imported(trained, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    edited(trained, tmp_path / "theirs/checkpoints/best.ckpt", naming("theirs.network.Net"))
    (tmp_path / "theirs/network.py").write_text("open('ran', 'w')")
    with pytest.raises(InputError, match="its own folder"):
        trained_matcher(tmp_path / "theirs")
    assert not (tmp_path / "ran").exists()


def test_a_newer_format_asks_for_an_upgrade(trained, tmp_path):
    with pytest.raises(InputError, match="Upgrade"):
        Checkpoint(edited(trained, tmp_path / "x.ckpt", lambda content: content[RECORD].update(format=99)))


def test_a_detector_is_not_a_verifier():
    with pytest.raises(InputError, match="holds a detector"):
        trained_matcher("starter")
