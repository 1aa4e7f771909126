import shutil
from types import SimpleNamespace

import cv2
import pytest
from helpers import ROOT, hands, save_image, start

from palm_lightning.cli.main import main


@pytest.fixture(scope="session")
def patch_run(tmp_path_factory):
    """Our quick method, barely trained: its line codes already tell generated palms apart."""
    root = tmp_path_factory.mktemp("deploy")
    data = [
        "--data.layout=synthetic",
        "--data.source=12x5",
        f"--data.shards={root}/shards",
        "--data.val_share=0.6",
        "--data.batch_size=8",
    ]
    model = ["--model.backbone.pretrained=false", "--trainer.max_epochs=1"]
    main(["fit", f"--config={ROOT}/configs/fast_tongji.yaml", *data, *model, f"--trainer.default_root_dir={root}/run"])
    return root / "run"


@pytest.fixture(scope="session")
def bundle(patch_run):
    main(["export", str(patch_run), "--far=2e-3", f"--out={patch_run.parent}/bundle"])
    return patch_run.parent / "bundle"


@pytest.fixture
def own_bundle(bundle, tmp_path):
    return shutil.copytree(bundle, tmp_path / "own-bundle")


@pytest.fixture(scope="session")
def people(tmp_path_factory):
    """For each name, four close photos of one palm."""
    root = tmp_path_factory.mktemp("people")
    return {
        name: [
            save_image(root / f"{name}{shot}.png", pixels)
            for shot, (pixels, _) in enumerate(hands(person, 0, 4, closer_than=55))
        ]
        for name, person in (("ana", 0), ("ben", 1))
    }


@pytest.fixture(scope="session")
def spoiled(tmp_path_factory):
    """Photos of Ana's palm, by the reason for which each fails."""
    root, pixels = tmp_path_factory.mktemp("spoiled"), hands(0, 0, 1, closer_than=55)[0][0]
    pictures = {"dark": pixels // 16, "blurred": cv2.GaussianBlur(pixels, (0, 0), 5), "no_hand": pixels * 0 + 128}
    return {reason: save_image(root / f"{reason}.png", picture) for reason, picture in pictures.items()}


@pytest.fixture
def serve():
    processes = []

    def run(*options):
        processes.append(start("serve", "--port=0", *options))
        line = processes[-1].stdout.readline()
        assert line.startswith("Open "), line + processes[-1].stdout.read()
        return SimpleNamespace(url=line.split()[1], process=processes[-1])

    yield run
    for process in processes:
        process.kill()
        process.communicate()
