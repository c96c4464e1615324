import shutil

import pytest

from raycap.models.errors import RaycapError
from raycap.pipelines import storage
from raycap.pipelines.data.identity import flickr_id
from raycap.pipelines.data.prepare import prepare
from support import datasets

pytestmark = pytest.mark.usefixtures("home")

NAMES = [f"{n}.png" for n in range(6)]
SPLITS = {"train": NAMES[:3], "dev": NAMES[3:5], "test": NAMES[5:]}


def splits(manifest):
    return {example.image.rpartition("/")[2]: example.split for example in manifest.examples}


def test_the_flickr_layout_keeps_its_splits(tmp_path):
    manifest = prepare(datasets.flickr(tmp_path / "data", NAMES, SPLITS))
    counts = {"train": 3, "val": 2, "test": 1}
    assert manifest.summary() == {"images": 6, "captions": 12, "skipped": 0, "splits": counts}
    assert splits(manifest)["5.png"] == "test"
    assert manifest.examples[0].captions == ["A dog, number 0 .", "A dog, number 1 ."]


def test_the_coco_layout_is_found_from_its_folder_or_its_file(tmp_path):
    folder = datasets.coco(tmp_path / "data", 5)
    for source in (folder, folder / "annotations" / "captions_val2017.json"):
        assert [e.captions for e in prepare(source).examples] == [["A cat on a mat."]] * 5


def test_adding_images_moves_none_between_splits(tmp_path):
    few = splits(prepare(datasets.coco(tmp_path / "few", 60)))
    many = splits(prepare(datasets.coco(tmp_path / "many", 200)))
    assert few.items() <= many.items()
    assert 140 < list(many.values()).count("train") < 180


def test_a_group_stays_in_one_split(tmp_path):
    found = splits(prepare(datasets.coco(tmp_path / "data", 120, group=lambda n: n // 4)))
    assert all(found[f"{n}.png"] == found[f"{n - n % 4}.png"] for n in range(120))
    assert set(found.values()) == {"train", "val", "test"}


def test_a_file_saved_on_windows_gives_the_same_examples(tmp_path):
    folder = datasets.flickr(tmp_path / "data", NAMES, SPLITS)
    clean = [(e.digest, e.split, e.captions) for e in prepare(folder).examples]
    for file in folder.glob("*.txt"):
        file.write_text(file.read_text() + "\n\n", "utf-8-sig", newline="\r\n")
    assert [(e.digest, e.split, e.captions) for e in prepare(folder).examples] == clean


def test_what_cannot_be_used_is_listed_with_its_line(tmp_path):
    folder = datasets.flickr(tmp_path / "data", NAMES)
    with (folder / "Flickr8k.token.txt").open("a") as file:
        file.write("gone.png#0\tA dog\n0.png#2\t \n")
    assert prepare(folder).skipped == [
        "Flickr8k.token.txt, line 13: can't find gone.png.",
        "Flickr8k.token.txt, line 14: the caption has no words.",
    ]


def test_an_image_in_two_splits_is_an_error(tmp_path):
    folder = datasets.flickr(tmp_path / "data", NAMES, {"train": NAMES, "test": NAMES[:1]})
    with pytest.raises(RaycapError, match=r"0\.png is in both"):
        prepare(folder)


def test_a_copy_of_a_held_out_image_is_not_trained_on(tmp_path):
    folder = datasets.flickr(tmp_path / "data", NAMES, SPLITS)
    shutil.copy(folder / "Flicker8k_Dataset/5.png", folder / "Flicker8k_Dataset/0.png")
    assert "0.png" not in splits(prepare(folder))


def test_together_one_sets_test_photo_leaves_the_others_training_split(tmp_path):
    small = ["1000268201_693b08cb0e.jpg", "a.jpg"]
    large = ["1000268201.jpg", "b.jpg", "c.jpg"]
    manifest = prepare(
        datasets.flickr(tmp_path / "8k", small, {"test": small[:1], "dev": small[1:]}),
        datasets.flickr(tmp_path / "30k", large, {"train": large[:2], "dev": large[2:]}, first=9),
    )
    assert splits(manifest) == {small[0]: "test", "a.jpg": "val", "b.jpg": "train", "c.jpg": "val"}


@pytest.mark.parametrize(
    ("address", "photo"),
    [
        ("/data/1000268201_693b08cb0e.jpg", "1000268201"),
        ("/data/1000268201.jpg", "1000268201"),
        ("/flickr30k-images/667626.jpg", "667626"),
        ("http://farm9.staticflickr.com/8035/8024364858_9c41dc1666_z.jpg", "8024364858"),
        ("/coco/000000397133.jpg", None),
        ("/products/100234.jpg", None),
        ("/Flicker8k_Dataset/IMG_20240101.jpg", None),
    ],
)
def test_a_flickr_id_is_read_only_from_names_that_hold_one(address, photo):
    assert flickr_id(address) == photo


def test_the_manifest_is_parquet_with_a_format_version(tmp_path, home):
    prepare(datasets.flickr(tmp_path / "data", NAMES, SPLITS))
    (file,) = home.glob("manifests/*/manifest.parquet")
    table = storage.read_table(str(file))
    assert (len(table), table.schema.metadata[b"raycap.format"]) == (6, b"1")


def test_the_real_sets_are_read_whole(real_data):
    flickr, coco = prepare(real_data / "flickr").summary(), prepare(real_data / "coco").summary()
    assert flickr["splits"] == {"train": 3186, "val": 300, "test": 1000}
    assert (flickr["captions"], coco["images"], coco["captions"]) == (22_430, 2087, 10_440)
