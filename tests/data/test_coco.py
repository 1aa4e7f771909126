"""Points out to a labelling tool and back. faster-coco-eval is the independent reader."""

import json
import shutil

import numpy as np
import pytest
from faster_coco_eval import COCO
from helpers import read_rows

from palm_lightning.cli.main import main
from palm_lightning.data.readers import CocoReader, CsvReader
from palm_lightning.data.shards import Shards
from palm_lightning.errors import InputError
from palm_lightning.landmarks import NAMES


@pytest.fixture(scope="module")
def located(photos, tmp_path_factory):
    root = shutil.copytree(photos, tmp_path_factory.mktemp("coco") / "set", ignore=shutil.ignore_patterns("*.csv"))
    main(["locate", "starter", str(root), "--labels", str(root / "labels.json")])
    return root


@pytest.fixture
def edited(located, tmp_path):
    """Changes a copy of the file, and returns its folder."""

    def edit(change):
        root = shutil.copytree(located, tmp_path / "set")
        change(content := json.loads((root / "labels.json").read_text()))
        (root / "labels.json").write_text(json.dumps(content))
        return root

    return edit


def gaps_by_name(root):
    return {sample.name: sample.gaps.tolist() for sample in CocoReader().read(str(root)).samples}


def test_the_file_is_coco_and_names_the_gaps_by_their_fingers(located, photos):
    coco, rows = COCO(str(located / "labels.json")), {row["image"]: row for row in read_rows(photos / "labels.csv")}
    names = coco.loadCats(coco.getCatIds())[0]["keypoints"]
    assert len(coco.anns) == len(rows) and all("segmentation" in each for each in coco.anns.values())
    for annotation in coco.anns.values():
        row = rows[coco.imgs[annotation["image_id"]]["file_name"]]
        x, y, visibility = np.reshape(annotation["keypoints"], (-1, 3))[names.index("index_middle_gap")]
        assert visibility == 2 and np.hypot(x - 0.5 - float(row["p2_x"]), y - 0.5 - float(row["p2_y"])) < 10


def test_it_reads_back_as_the_same_people_and_gaps(located, photos):
    ours, true = (reader.read(str(root)).samples for reader, root in ((CocoReader(), located), (CsvReader(), photos)))
    for sample, expected in zip(ours, true, strict=True):
        assert (sample.name, sample.subject, sample.side) == (expected.name, expected.subject, expected.side)
        assert np.abs(sample.gaps - expected.gaps).max() < 10


def test_a_correction_reaches_the_shards_and_trains(cli, edited):
    def correct(content):
        content["annotations"][0]["keypoints"][:3] = [10.5, 20.5, 2]
        content["categories"].append(content["categories"][0] | {"id": 2, "name": "back_of_hand"})
        content["annotations"][1]["category_id"] = 2
        del content["annotations"][2]

    options = ["--data.test_subjects=null", "--data.generated=null", "--data.batch_size=4", "--trainer.max_steps=2"]
    cli(
        "fit",
        "-c",
        "keypoint_hands",
        "--data.layout=coco",
        "--data.source",
        edited(correct),
        "--data.shards=s",
        *options,
    )
    shards = Shards("s")
    assert shards.landmarks["points"][0, 0].tolist() == [10, 20]
    assert shards.landmarks["pose"].tolist() == [0, 1] + 17 * [0] and np.isnan(shards.index["gaps"][1]).all()
    assert [entry["name"] for entry in shards.manifest["left_out"]] == ["000_right/0.jpg"]


@pytest.mark.parametrize("prefix", ["/data/local-files/?d=", "../../../label-studio/files/"])
def test_label_studios_paths_and_order_of_keypoints(located, edited, prefix):
    def export(content):
        content["categories"][0] |= {"name": "default", "keypoints": NAMES[::-1]}
        for image in content["images"]:
            image["file_name"] = prefix + image["file_name"]
        for annotation in content["annotations"]:
            annotation["keypoints"] = np.reshape(annotation["keypoints"], (-1, 3))[::-1].ravel().tolist()
        content["annotations"].append({"id": 99, "image_id": 1, "category_id": 7, "bbox": [0, 0, 5, 5]})

    assert gaps_by_name(edited(export)) == gaps_by_name(located)


def test_cvats_folders(located, tmp_path):
    shutil.copytree(located, tmp_path / "cvat/images/default", ignore=shutil.ignore_patterns("*.json"))
    (tmp_path / "cvat/annotations").mkdir()
    shutil.copy(located / "labels.json", tmp_path / "cvat/annotations/person_keypoints_default.json")
    (tmp_path / "cvat/images/val").mkdir()
    for folder in ("004_left", "004_right"):
        shutil.move(f"cvat/images/default/{folder}", "cvat/images/val")
    assert [*gaps_by_name("cvat").values()] == [*gaps_by_name(located).values()]
    assert len({sample.subject for sample in CocoReader().read("cvat").samples}) == 5


def test_labels_for_a_photo_of_another_size_are_left_out(cli, edited):
    root = edited(lambda content: content["images"][0].update(width=1000))
    assert "but was labelled at 1000×" in cli("prepare", "coco", root, "shards") and len(Shards("shards")) == 19


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content["categories"][0].update(keypoints=["nose"]), "no keypoint index_middle_gap"),
        (lambda content: content["annotations"][0]["keypoints"].pop(), "not well-formed COCO"),
        (lambda content: content["images"][0].update(file_name="0.jpg"), "may be 000_left/0.jpg or"),
        (lambda content: content.pop("images"), "holds no COCO file"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(edited, change, message):
    with pytest.raises(InputError, match=message):
        CocoReader().read(str(edited(change)))


def test_corrections_beside_the_first_file_are_not_mixed_with_it(edited):
    root = edited(lambda content: None)
    shutil.copy(root / "labels.json", root / "corrected.json")
    with pytest.raises(InputError, match="listed in both"):
        CocoReader().read(str(root))
    assert len(gaps_by_name(root / "corrected.json")) == 20


def test_label_studios_tasks_hold_the_same_points_in_per_cent(cli, located, tmp_path):
    shutil.copytree(located / "000_left", "set/000_left")
    cli("locate", "starter", "set", "--labels", "set/tasks.json", "--label-studio")
    task, coco = json.loads((tmp_path / "set/tasks.json").read_text())[0], COCO(str(located / "labels.json"))
    assert task["data"]["image"] == "/data/local-files/?d=000_left/0.jpg"
    for point in task["predictions"][0]["result"]:
        place = NAMES.index(name := point["value"]["keypointlabels"][0])
        assert f'value="{name}" model_index="{place}"' in (tmp_path / "set/tasks.xml").read_text()
        assert point["value"]["x"] / 100 * coco.imgs[1]["width"] == pytest.approx(coco.anns[1]["keypoints"][3 * place])
