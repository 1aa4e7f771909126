import sys

from helpers import ROOT, finish, start


def test_the_wheel_holds_what_the_commands_need(tmp_path):
    pip = [sys.executable, "-m", "pip"]
    finish(start("install", "--no-deps", "--no-build-isolation", "--target=site", ROOT, launcher=pip))
    package = tmp_path / "site/palm_lightning"
    needed = ["weights/starter.ckpt", "deploy/page/app.js", "deploy/model_card.md", "evaluation/report.html"]
    assert all((package / name).is_file() for name in needed)
    script = "from palm_lightning.training.configs import find_config; print(find_config('quickstart'))"
    found = finish(start(script, launcher=[sys.executable, "-c"], PYTHONPATH=tmp_path / "site"))
    assert found.strip() == str(package / "configs/quickstart.yaml")
