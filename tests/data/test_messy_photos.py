"""Photos and folders as people have them give the clean set's result, through `prepare`."""

import shutil

import numpy as np
import pytest
from helpers import REAL_DATA, hands, needs_real_data, palm_folders, read_rows, save_image
from PIL import Image

from palm_lightning import images
from palm_lightning.data.shards import Shards
from palm_lightning.geometry import rescale


def oriented(orientation, undo):
    def save(image, path):
        exif = Image.Exif()
        exif[274] = orientation
        image.transpose(undo).save(path, exif=exif.tobytes(), quality=95)

    return save


def as_mode(mode, **options):
    return lambda image, path: image.convert(mode).save(path, quality=95, **options)


def sixteen_bits(image, path):
    Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 257).save(path)


TURN = Image.Transpose
SAVED_AS = {
    "2.jpg": oriented(2, TURN.FLIP_LEFT_RIGHT),
    "3.jpg": oriented(3, TURN.ROTATE_180),
    "4.jpg": oriented(4, TURN.FLIP_TOP_BOTTOM),
    "5.jpg": oriented(5, TURN.TRANSPOSE),
    "6.jpg": oriented(6, TURN.ROTATE_90),
    "7.jpg": oriented(7, TURN.TRANSVERSE),
    "8.jpg": oriented(8, TURN.ROTATE_270),
    "IMG_0001.HEIC": oriented(6, TURN.ROTATE_90),
    "turned.tiff": oriented(8, TURN.ROTATE_270),
    "progressive.JPEG": as_mode("RGB", progressive=True),
    "cmyk v1.2.jpg": as_mode("CMYK"),
    "alpha [1] (copy).PNG": as_mode("RGBA"),
    "grey alpha.png": as_mode("LA"),
    "sixteen.png": sixteen_bits,
    "sixteen.tif": sixteen_bits,
    "灰色.jfif": as_mode("L"),
    "ладонь.bmp": as_mode("RGB"),
    "web.webp": as_mode("RGB"),
    "new.avif": as_mode("RGB"),
}


def grey_rois(folder):
    shards = Shards(folder)
    assert not shards.manifest["left_out"]
    return {
        shards.name(row): np.asarray(Image.fromarray(shards.photo(row).pixels().squeeze()).convert("L"), float)
        for row in range(len(shards))
    }


@pytest.fixture(scope="module")
def one_photo_every_way(tmp_path_factory):
    """With the same label points for each, and also at 50 MP."""
    root, (pixels, gaps) = tmp_path_factory.mktemp("ways"), hands(0, 0, 1, closer_than=55)[0]
    clean, points = Image.fromarray(pixels), {"clean.png": gaps}
    clean.save(root / "clean.png")
    for name, save in SAVED_AS.items():
        save(clean, root / name)
        points[name] = gaps
    clean.resize((clean.width * 22, clean.height * 22), Image.Resampling.BICUBIC).save(root / "huge.jpg")
    points["huge.jpg"] = rescale(gaps, 22)
    lines = [f"{name},007,left,{','.join(map(str, gaps.ravel()))}" for name, gaps in points.items()]
    (root / "labels.csv").write_text("\n".join(["image,subject,side,p2_x,p2_y,p3_x,p3_y,p4_x,p4_y", *lines]))
    return root


@pytest.mark.parametrize(("locator", "tolerance"), [("labels", 2), ("starter", 6)])
def test_however_a_photo_is_stored_it_gives_the_same_roi(cli, one_photo_every_way, locator, tolerance):
    cli("prepare", "csv", one_photo_every_way, "shards", "--locator", locator, "--roi-size=64")
    rois = grey_rois("shards")
    differences = {name: np.abs(roi - rois["clean.png"]).mean() for name, roi in rois.items()}
    assert len(rois) == len(SAVED_AS) + 2 and max(differences.values()) < tolerance, differences
    assert np.abs(rois["clean.png"][:, ::-1] - rois["clean.png"]).mean() > 1.5 * tolerance


def test_litter_and_a_wrapping_folder_change_nothing(cli, tmp_path):
    messy = shutil.copytree(palm_folders(tmp_path / "clean"), tmp_path / "messy/Palms (final)")
    for litter in ("001/Thumbs.db", "desktop.ini", ".DS_Store", "001/left/._0.png", "../__MACOSX/001/left/0.png"):
        (messy / litter).parent.mkdir(parents=True, exist_ok=True)
        (messy / litter).write_bytes(b"litter")
    summaries = [cli("prepare", "folder", name, f"{name}-shards").partition(":")[2] for name in ("clean", "messy")]
    clean, other = Shards("clean-shards"), Shards("messy-shards")
    assert summaries[0] == summaries[1] and clean.manifest["palms"] == other.manifest["palms"]
    assert np.array_equal(clean.index[["palm", "crc"]], other.index[["palm", "crc"]])


def test_a_format_that_cannot_be_read_is_mentioned(cli, tmp_path):
    (palm_folders(tmp_path / "set") / "001/left/raw.DNG").touch()
    assert "1, such as 001/left/raw.DNG" in cli("prepare", "folder", "set", "shards")


def test_photos_past_a_limit_are_left_out_by_name(cli, tmp_path, monkeypatch):
    palm_folders(tmp_path / "set")
    Image.new("1", (16_000, 16_000)).save("set/001/left/wide.bmp")
    with (tmp_path / "set/002/left/heavy.jpg").open("wb") as file:
        file.truncate(images.MAX_BYTES + 1)
    summary = cli("prepare", "folder", "set", "shards")
    assert "36 images" in summary and "wide.bmp: has 16000×16000 pixels" in summary
    assert "heavy.jpg: is larger than the limit" in summary


def test_square_whole_hands_are_not_taken_for_rois(cli, tmp_path):
    for number, (pixels, _) in enumerate(hands(0, 0, 4, closer_than=40)):
        padding = [(0, 384 - side) for side in pixels.shape[:2]]
        save_image(tmp_path / f"set/{number}/left/1.jpg", np.pad(pixels, [*padding, (0, 0)]))
    assert "--locator starter" in cli("prepare", "folder", "set", "shards", status=2)
    assert "--data.locator starter" in cli(
        "fit", "-c", "own_photos", "--data.source=set", "--data.locator=null", status=2
    )
    cli("locate", "starter", "set", "--out=located")
    assert "4 images" in cli("prepare", "folder", "located/rois", "shards")
    assert "ROIs already" in cli("prepare", "folder", "located/rois", "other", "--locator=starter", status=2)


def test_both_hands_in_one_folder_are_two_palms(cli, tmp_path):
    for person, shown in enumerate([(0, 1), (0, 1), (0,), (1,)]):
        for hand in shown:
            for shot, (pixels, _) in enumerate(hands(person, hand, 3, closer_than=55)):
                save_image(tmp_path / f"set/person{person}/{shot}-{hand}.jpg", pixels)
    assert "2 people show both hands" in cli("prepare", "folder", "set", "shards", "--locator=starter")
    shards = Shards("shards")
    true_palms = [(shards.name(row)[6], shards.name(row)[-5]) for row in range(len(shards))]
    assert len(set(true_palms)) == len(set(shards.index["palm"])) == 6
    assert len(set(zip(true_palms, shards.index["palm"]))) == 6


@needs_real_data
def test_real_hands_are_told_apart_as_their_labels_say(cli, tmp_path):
    true_palms = {}
    for number, row in enumerate(read_rows(REAL_DATA / "hands/hands11k/labels.csv")):
        true_palms[name := f"{row['subject']}/{number}.jpg"] = row["subject"], row["side"]
        (tmp_path / "set" / row["subject"]).mkdir(parents=True, exist_ok=True)
        (tmp_path / "set" / name).symlink_to(REAL_DATA / "hands/hands11k" / row["image"])
    cli("prepare", "folder", "set", "shards", "--locator=starter", "--roi-size=128")
    shards = Shards("shards")
    pairings = {(true_palms[shards.name(row)], palm) for row, palm in enumerate(shards.index["palm"])}
    assert len(pairings) == len(set(shards.index["palm"])) == len({true for true, _ in pairings}) > 90
