"""One small data set, written in every form that people keep theirs in."""

import csv
import io
import json
import shutil
import unicodedata

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raycap.models.errors import RaycapError
from raycap.pipelines import containers, storage
from raycap.pipelines.data import embedded
from raycap.pipelines.data.annotations import DataSet, Hints
from raycap.pipelines.data.layout import NoCaptionsError, read_annotations
from raycap.pipelines.data.prepare import captioned_files, prepare
from raycap.pipelines.evaluation.scoring import score_results
from raycap.pipelines.fingerprint import digest
from support.archives import tar
from support.command import raycap, raycap_json
from support.datasets import image_bytes, karpathy_document

pytestmark = pytest.mark.usefixtures("home")

NAMES = ["a b.jpg", "#1 [x] 100%.png", "пёс, 猫.JPG", "café.webp", "e.jpg", "f.jpg"]
SPLITS = dict(zip(NAMES, ["train"] * 3 + ["val"] * 2 + ["test"], strict=True))
DATA = {name: image_bytes(n) for n, name in enumerate(NAMES)}
CAPTIONS = {name: [f"A dog, wet; no. {n}", f'"Stop" für {n} .'] for n, name in enumerate(NAMES)}
ROWS = [(name, n, text) for name in NAMES for n, text in enumerate(CAPTIONS[name])]


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        content = json.dumps(content) if isinstance(content, dict | list) else content
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def images(folder=""):
    return {folder.format(split=SPLITS[name]) + name: DATA[name] for name in NAMES}


def of(split):
    return [name for name in NAMES if split in (None, SPLITS[name])]


def table(header, rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header.split(","), *rows])
    return text.getvalue()


def plain(name=lambda name: name):
    return table("image,caption", ((name(image), text) for image, _, text in ROWS))


def parquet(records, **options):
    data = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(list(records)), data, **options)
    return data.getvalue()


def lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def shard(split=None, kind="txt"):
    members = {}
    for n, name in enumerate(of(split)):
        own = CAPTIONS[name]
        text = "\n".join(own) if kind == "txt" else json.dumps({"captions": own, "url": "x"})
        members |= {f"{n:05}.jpg": DATA[name], f"{n:05}.{kind}": text.encode()}
    return tar(members)


def with_bytes(split=None, **options):
    rows = ({"image": {"bytes": DATA[n], "path": n}, "text": CAPTIONS[n]} for n in of(split))
    return parquet(rows, **options)


def coco(split=None):
    return {
        "images": [{"id": NAMES.index(name), "file_name": name} for name in of(split)],
        "annotations": [
            {"id": id, "image_id": NAMES.index(name), "caption": text}
            for id, (name, _, text) in enumerate(ROWS)
            if name in of(split)
        ],
    }


def metadata(split):
    return lines({"file_name": name, "text": CAPTIONS[name]} for name in of(split))


def sidecars(folder="", name=lambda name: name.rpartition(".")[0]):
    return {
        f"{folder.format(split=SPLITS[own])}{name(own)}.txt": "\r\n".join(CAPTIONS[own])
        for own in NAMES
    }


TOKENS = "".join(f"{name}#{n}\t{text}\n" for name, n, text in ROWS)
LISTS = {
    f"Flickr_8k.{s.replace('val', 'dev')}Images.txt": "\n".join(of(s)) for s in SPLITS.values()
}
KAGGLE_30K = "image_name| comment_number| comment\n" + "".join(
    f"{name}| {n}{'  ' if (name, n) == ('e.jpg', 0) else '|'} {text}\n" for name, n, text in ROWS
)
JUNK = {"__MACOSX/._e.jpg": b"x", "._f.jpg": b"x", "Thumbs.db": b"x", "README.txt": b"caf\xe9"}
EACH = ("train", "val", "test")

WITH_SPLITS = {
    "COCO 2014": images("{split}2014/")
    | {f"annotations/captions_{s}2014.json": coco(s) for s in EACH}
    | {"annotations/instances_val2014.json": {"images": [], "annotations": [{"image_id": 1}]}},
    "Karpathy's Flickr": images("flickr30k-images/")
    | {"dataset_flickr30k.json": karpathy_document(CAPTIONS, SPLITS)},
    "Karpathy's COCO": images("val2014/")
    | {"dataset_coco.json": karpathy_document(CAPTIONS, SPLITS | {NAMES[0]: "restval"}, "val2014")},
    "Flickr8k": images("Flicker8k_Dataset/")
    | JUNK
    | LISTS
    | {"Flickr8k.token.txt": TOKENS, "Flickr8k.lemma.token.txt": TOKENS.lower()}
    | {"ExpertAnnotations.txt": "e.jpg\tf.jpg#1\t1\t1\t2\n"},
    "Kaggle's Flickr8k with the lists": images("Images/") | LISTS | {"captions.txt": plain()},
    "a split column": images()
    | {"a.csv": table("Split,Text,Path", ((SPLITS[i].title(), t, i) for i, _, t in ROWS))},
    "a split on each image's first row": images()
    | {"a.csv": table("image,caption,split", ((i, t, "" if n else SPLITS[i]) for i, n, t in ROWS))},
    "a table for each split": images("{split}/")
    | {f"{s}.csv": table("image,caption", (r[::2] for r in ROWS if r[0] in of(s))) for s in EACH},
    "Hugging Face's folders": images("{split}/")
    | {f"{s}/metadata.jsonl": metadata(s) for s in EACH},
    "Hugging Face's Parquet": {f"data/{s}-00000-of-00001.parquet": with_bytes(s) for s in EACH},
    "text files in split folders": images("{split}/") | sidecars("{split}/"),
    "shards for each split": {f"{s}/0.tar": shard(s) for s in EACH},
}
WITHOUT_SPLITS = {
    "COCO 2017": images("val2017/") | {"annotations/captions_val2017.json": coco()},
    "Flickr30k": images("flickr30k-images/") | {"results_20130124.token": TOKENS},
    "Kaggle's Flickr8k": images("Images/") | JUNK | {"captions.txt": plain()},
    "Kaggle's Flickr30k": images("flickr30k_images/") | {"results.csv": KAGGLE_30K},
    "tokens from a spreadsheet": images()
    | {
        "tokens.csv": "\ufeffMy captions;;\r\n"
        + table("Key,Sentence,", ((f"{i}#{n}", t, "") for i, n, t in ROWS), delimiter=";")
        + ";;\r\n"
    },
    "OpenCLIP's TSV": images()
    | {"a.tsv": table("filepath,title", (row[::2] for row in ROWS), delimiter="\t")},
    "JSON Lines": images() | {"a.jsonl": lines({"image": i, "caption": t} for i, _, t in ROWS)},
    "Parquet": images() | {"a.parquet": parquet({"path": i, "caption": t} for i, _, t in ROWS)},
    "Parquet with paths in place of bytes": images()
    | {
        "a.parquet": parquet({"image": {"bytes": b"", "path": i}, "caption": t} for i, _, t in ROWS)
    },
    "Parquet with a row of bytes for each caption": {
        "a.parquet": parquet({"url": "u", "jpg": DATA[i], "caption": t} for i, _, t in ROWS)
    },
    "a column for each caption": images()
    | {"a.csv": table("image,Caption 1,Caption 2", ([n, *CAPTIONS[n]] for n in NAMES))},
    "lists in cells": images() | {"a.csv": table("filename,raw", CAPTIONS.items())},
    "backslashes": images("my photos/") | {"a.csv": plain(lambda name: f".\\my photos\\{name}")},
    "another machine's paths": images("pics/") | {"a.csv": plain(lambda n: f"C:\\Me\\pics\\{n}")},
    "names in another case": images("Images/") | {"a.csv": plain(str.swapcase)},
    "names without a suffix": images() | {"a.csv": plain(lambda name: name.rpartition(".")[0])},
    "accents as macOS keeps them": images()
    | {"a.csv": plain(lambda name: unicodedata.normalize("NFD", name))},
    "text files": images("train/") | sidecars("train/"),
    "text files with the image's suffix": images() | sidecars(name=str),
    "img2dataset's shards": {
        "00000.tar": shard(),
        "00000.parquet": parquet([{"url": "u", "caption": "A dog"}]),
        "00000_stats.json": {"count": 6},
    },
    "shards with JSON": {"a.tar": shard(kind="json")},
}


def assert_whole(manifest, splits=False):
    found = {example.digest: example for example in manifest.examples}
    assert len(found) == len(NAMES)
    for name in NAMES:
        example = found[digest(DATA[name])]
        assert (example.captions, containers.read(example.image)) == (CAPTIONS[name], DATA[name])
        assert not splits or example.split == SPLITS[name]


@pytest.mark.parametrize("form", WITH_SPLITS | WITHOUT_SPLITS)
def test_every_form_gives_the_same_examples(tmp_path, form):
    manifest = prepare(write(tmp_path / "data", (WITH_SPLITS | WITHOUT_SPLITS)[form]))
    assert_whole(manifest, splits=form in WITH_SPLITS)
    assert len(manifest.skipped) == (6 if "for each caption" in form and "bytes" in form else 0)


@pytest.mark.parametrize("form", ["Flickr8k", "Hugging Face's Parquet", "shards for each split"])
def test_a_bucket_is_read_as_a_folder_is(s3_server, monkeypatch, form):
    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    for name, content in WITH_SPLITS[form].items():
        data = content.encode() if isinstance(content, str) else content
        storage.write(f"s3://photos/{form}/{name}", data)
    assert_whole(prepare(f"s3://photos/{form}"), splits=True)


def test_splits_may_be_given_one_by_one(tmp_path):
    write(tmp_path, WITH_SPLITS["a table for each split"])
    assert_whole(prepare(*(tmp_path / f"{split}.csv" for split in EACH)), splits=True)


def test_kaggles_flickr30k_holds_everything_twice(tmp_path):
    inner = images("flickr30k_images/") | {"results.csv": KAGGLE_30K}
    write(tmp_path / "data", inner)
    write(tmp_path / "data" / "flickr30k_images", inner)
    assert_whole(prepare(tmp_path / "data"))


def test_images_may_be_outside_the_annotations_folder(tmp_path):
    write(tmp_path, images("photos/") | sidecars("texts/"))
    write(tmp_path / "lists", {"a.csv": plain(lambda name: f"../photos/{name}")})
    write(tmp_path / "lists", {"b.csv": plain(lambda name: tmp_path / "photos" / name)})
    write(tmp_path / "lists", {"c.csv": plain(lambda name: f"moved/{name}")})
    assert_whole(prepare(tmp_path / "lists/a.csv"))
    assert_whole(prepare(tmp_path / "lists/b.csv"))
    with pytest.raises(RaycapError, match=r"c.csv, line 2: can't find moved/a b.jpg.*--images"):
        prepare(tmp_path / "lists/c.csv")
    for source in ("lists/c.csv", "texts"):
        assert_whole(prepare(DataSet.at(tmp_path / source, Hints(images=f"{tmp_path}/photos"))))


def test_one_name_in_two_split_folders_is_two_images(tmp_path):
    files = {"train/1.jpg": DATA["e.jpg"], "val/1.jpg": DATA["f.jpg"]}
    files["a.csv"] = "image,caption,split\n1.jpg,One,train\n1.jpg,Two,dev\n"
    manifest = prepare(write(tmp_path / "data", files))
    assert {(e.digest, *e.captions, e.split) for e in manifest.examples} == {
        (digest(DATA["e.jpg"]), "One", "train"),
        (digest(DATA["f.jpg"]), "Two", "val"),
    }


def test_metadata_never_takes_an_image_from_another_folder(tmp_path):
    files = {"cats/1.jpg": DATA["e.jpg"], "dogs/2.jpg": DATA["f.jpg"]}
    files["cats/metadata.csv"] = "file_name,text\n1.jpg,A cat\n2.jpg,A cat that is gone\n"
    files["dogs/metadata.csv"] = "file_name,text\n2.jpg,A dog\n"
    manifest = prepare(write(tmp_path / "data", files))
    assert manifest.skipped == ["cats/metadata.csv, line 3: can't find 2.jpg."]


def test_all_that_is_left_out_is_listed_with_its_line(tmp_path, home):
    extra = ["gone.jpg,A dog", "e.jpg,", "e.jpg,...", '"e.jpg","A dog,  wet; no. 4"', ",A dog"]
    extra += [f"e.jpg,{'a' * 2001}", "empty.jpg,A dog", "large.jpg,A dog", "f2.jpg,A dog"]
    files = {"a.csv": plain() + "\n".join(extra), "empty.jpg": b"", "large.jpg": b""}
    folder = write(tmp_path / "data", images() | files | {"lone.HEIC": b"x"})
    shutil.copy(folder / "f.jpg", folder / "f2.jpg")
    with (folder / "large.jpg").open("wb") as file:
        file.truncate(2**26 + 1)
    expected = [
        "a.csv, line 14: can't find gone.jpg.",
        "a.csv, line 15: the caption has no words.",
        "a.csv, line 16: the caption has no words.",
        "a.csv, line 17: e.jpg has this caption already.",
        "a.csv, line 18: it names no image.",
        "a.csv, line 19: the caption is over 2,000 characters.",
        f"{folder}/lone.HEIC: it has no caption.",
        "a.csv, line 21: large.jpg is over 64 MiB.",
        "a.csv, line 20: empty.jpg is empty.",
        f"{folder}/f2.jpg: a copy of {folder}/f.jpg, which takes its captions.",
    ]
    assert prepare(folder).skipped == expected
    assert next(home.glob("manifests/*/skipped.txt")).read_text().splitlines() == expected
    assert "large.jpg" in [file.name for file in captioned_files(str(folder))]


def test_a_name_that_is_not_utf_8_costs_only_its_file(tmp_path):
    misnamed = {"caf\udce9.jpg": b"x", "caf\udce9.txt": "A cup"}
    manifest = prepare(write(tmp_path / "data", images() | sidecars() | misnamed))
    assert_whole(manifest)
    assert manifest.skipped[0].endswith(r"caf\udce9.jpg': its name is not UTF-8.")


def test_two_people_may_write_one_sentence(tmp_path):
    files = {"e.jpg": DATA["e.jpg"], "a.txt": "e.jpg#0\tA dog\ne.jpg#1\tA dog\ne.jpg#1\tA dog\n"}
    manifest = prepare(write(tmp_path / "data", files))
    assert manifest.examples[0].captions == ["A dog", "A dog"]
    assert manifest.skipped == ["a.txt, line 3: e.jpg has this caption already."]


ONE = "image,caption\ne.jpg,A dog\n"


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "Found no captions"),
        ({"a.csv": "e.jpg,A dog\n"}, "a.csv has no image column.*Add a header"),
        ({"a.csv": "image,label\ne.jpg,dog\n"}, "no caption column.*--caption-column"),
        ({"a.csv": f"{ONE}f.jpg,café".encode("cp1252")}, "a.csv, line 3: this is not UTF-8"),
        ({"a.json": json.dumps(coco()).encode("utf-16")}, "a.json, line 1: this is not UTF-8"),
        ({"e.txt": "0 0.5 0.25 0.1 1e-05\n"}, "e.txt, line 1: this is an object detector's box"),
        ({"e.txt": "café".encode("cp1252")}, "e.txt, line 1: this is not UTF-8"),
        ({"train.csv": ONE, "test.csv": ONE.encode("utf-16")}, "test.csv, line 1: this is not"),
        ({"a.json": json.dumps(coco())[:-9]}, "not in COCO's caption format.*line 1"),
        ({"a.txt": "e.jpg#0\tA dog\nf.jpg A cat\n"}, "a.txt, line 2: expected a file name"),
        ({"a.txt": "e.jpg#0\tA dog\tchecked\n"}, "a.txt, line 1: expected a file name"),
        (
            {"captions_val.json": coco("val"), "captions_train.json": json.dumps(coco())[:99]},
            "captions_train.json is not in COCO's caption format",
        ),
        ({"a.jsonl": '{"image": "e.jpg", "text": {"en": "A"}}'}, "line 1: the caption is {'en'"),
        ({"a.csv": ONE, "b.csv": ONE}, "Both .*a.csv and .*b.csv hold captions"),
        ({"all.csv": ONE, "train.csv": ONE, "test.csv": ONE}, "Both .* and .*all.csv"),
        ({"a.csv": ONE, "e.txt": "A dog"}, "Both .*a.csv and .*e.txt"),
        ({"e.txt": "A dog", "e.png": b"x"}, "e.txt could describe e.jpg or e.png"),
        ({"a.csv": "image,text\n1.jpg,A", "x/1.jpg": b"x", "y/1.jpg": b"y"}, "line 2: 1.jpg could"),
        ({"a.csv": "image,text\n/no/e.jpg,A\n/nor/e.jpg,B"}, "line 3: .*could be /nor/e.jpg or"),
        ({"a.csv": "image,text,split\ne.jpg,A,tset"}, "a.csv, line 2: 'tset' is no split"),
        ({"a.csv": "image,text,split\ne.jpg,A,val\ne.jpg,B,test"}, "line 3: e.jpg is in both"),
        ({"train.csv": ONE, "test.csv": ONE}, "train.csv, line 2: e.jpg is in both"),
        ({"000.tar": shard(), "001.tar": shard()[:5000]}, "001.tar.*not a whole"),
        ({"000.parquet": with_bytes()[:-9]}, "000.parquet as a whole Parquet file"),
    ],
)
def test_what_is_unclear_is_refused_with_its_place(tmp_path, files, cause):
    with pytest.raises(RaycapError, match=cause):
        prepare(write(tmp_path / "data", images() | files))


def test_a_list_of_addresses_has_no_captions(tmp_path):
    with pytest.raises(NoCaptionsError):
        captioned_files(str(write(tmp_path, {"a.csv": "image\ne.jpg\n"}) / "a.csv"))


def test_rows_in_a_large_row_group_are_trained_from_a_copy(tmp_path, home, monkeypatch):
    folder = write(tmp_path / "data", {"a.parquet": with_bytes()})
    assert all(e.image.startswith(f"{folder}/a.parquet::") for e in prepare(folder).examples)
    monkeypatch.setattr(embedded, "_LARGEST_GROUP", 100)
    assert_whole(manifest := prepare(folder))
    assert all(example.image.startswith(str(home)) for example in manifest.examples)


@pytest.mark.parametrize(
    ("references", "key"),
    [({"a.csv": plain()}, str), ({"a.json": karpathy_document(CAPTIONS, SPLITS)}, NAMES.index)],
)
def test_any_form_serves_as_references(tmp_path, monkeypatch, references, key):
    monkeypatch.setenv("PATH", "")  # without Java, and so without METEOR
    results = [{"image_id": key(name), "caption": CAPTIONS[name][0]} for name in NAMES]
    write(tmp_path, references | {"results.json": results})
    scores = score_results(tmp_path / "results.json", tmp_path / next(iter(references)))
    assert (scores["images"], round(scores["bleu_1"])) == (6, 100)


def test_the_command_takes_unusual_names_and_tells_what_it_found(tmp_path):
    rows = table("Foto,Satz,Teil", ((i, t, SPLITS[i]) for i, _, t in ROWS), delimiter=";")
    write(tmp_path, images("far/") | {"near/a.csv": rows})
    command = ["prepare", tmp_path / "near", "--images", tmp_path / "far"]
    assert "--image-column" in raycap(*command, status=2).stderr
    command += ["--image-column", "foto", "--caption-column", "Satz", "--split-column", "Teil"]
    counts = {"train": 3, "val": 2, "test": 1}
    assert raycap_json(*command) == {"images": 6, "captions": 12, "skipped": 0, "splits": counts}
    assert raycap(*command).stdout.splitlines()[1:] == [
        "train  3       6",
        "val    2       4",
        "test   1       2",
        "Vocabulary: 9 training words, 0 used 5 times or more.",
        "Caption length: 3 to 5 words, median 5, 95% up to 5.",
    ]


WORDS = st.text(st.sampled_from("aé猫 ,;|#%'\"\\{[\u2028\x0b")).map(lambda text: f"a{text}a")


@given(st.lists(st.tuples(WORDS.map(lambda text: f"{text}.jpg"), WORDS), min_size=1))
def test_every_reader_gives_back_what_was_written(tmp_path_factory, pairs):
    records = [{"image": image, "caption": caption} for image, caption in pairs]
    files = {
        "a.csv": table("image,caption", pairs),
        "a.token": table("key,sentence", ((f"{i}#0", c) for i, c in pairs), delimiter="\t"),
        "a.jsonl": lines(records),
        "a.parquet": parquet(records),
        "coco.json": {
            "images": [{"id": n, "file_name": image} for n, (image, _) in enumerate(pairs)],
            "annotations": [{"image_id": n, "caption": c} for n, (_, c) in enumerate(pairs)],
        },
        "karpathy.json": {"images": [{"filename": i, "sentences": [{"raw": c}]} for i, c in pairs]},
    }
    folder = write(tmp_path_factory.getbasetemp() / "readers", files)
    for name in files:
        assert [annotation[:2] for annotation in read_annotations(folder / name)] == pairs, name


@given(
    st.sampled_from(sorted(WITHOUT_SPLITS)), st.floats(0, 1), st.binary(max_size=3), st.booleans()
)
def test_a_damaged_file_is_read_or_refused_in_words(tmp_path_factory, form, place, junk, cut):
    folder = write(tmp_path_factory.mktemp("damaged"), WITHOUT_SPLITS[form])
    file = folder / next(name for name in WITHOUT_SPLITS[form] if name.split("/")[-1] not in DATA)
    data = file.read_bytes()
    at = int(place * len(data))
    file.write_bytes(data[:at] + junk + (b"" if cut else data[at + 3 :]))
    try:
        said = str(prepare(folder).source)
    except RaycapError as error:
        said = str(error)
    assert str(folder) in said or file.name in said
