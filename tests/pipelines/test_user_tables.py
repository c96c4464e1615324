import csv
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raycap.models.errors import RaycapError
from raycap.pipelines.data.tables import IMAGE, Column, NoHeaderError, open_table

WANTED = [IMAGE, Column("caption", ("text comment",))]
ROWS = [["a.jpg", "A dog, wet"], ["b é.jpg", 'A "stop" sign']]


def read(path, content=None, wanted=WANTED):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    table = open_table(str(path), wanted)
    return [list(values) for _, values in table.rows(list(table.found.values()))]


@pytest.mark.parametrize(
    "content",
    [
        'image,caption\na.jpg,"A dog, wet"\nb é.jpg,"A ""stop"" sign"',
        '\ufeffImage;Caption\r\na.jpg;A dog, wet\r\n;\r\n\r\nb é.jpg;"A ""stop"" sign"\r\n',
        'My photos, 2024\n\nTEXT\tFile Name\nA dog, wet\ta.jpg\nA "stop" sign\tb é.jpg\n',
        'image_name| n| comment\ra.jpg| 0| A dog, wet\rb é.jpg| 0| A "stop" sign\r',
        'sep=;\n;path;text;;\n0;a.jpg;A dog, wet;;\n;path;text\n1;b é.jpg;A "stop" sign\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    assert read(tmp_path / "t.csv", content) == ROWS


def test_json_lines_and_parquet_read_the_same(tmp_path):
    records = [{"text": text, "file_name": name} for name, text in ROWS]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "t.parquet")
    lines = "\ufeff" + "\r\n\r\n".join(map(json.dumps, records))
    assert read(tmp_path / "t.parquet") == read(tmp_path / "t.jsonl", lines) == ROWS


def test_a_key_that_comes_late_in_json_lines_is_a_column(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"image": "a"}\n' * 200 + '{"image": "b", "split": "test"}')
    assert open_table(str(tmp_path / "t.jsonl"), [IMAGE]).names == ["image", "split"]


def test_every_column_has_a_name_and_rows_have_their_line(tmp_path):
    (tmp_path / "t.csv").write_text('Title\n,url,n,n\n0,a.jpg,"x\ny",007\n\n1,b.jpg\n')
    table = open_table(str(tmp_path / "t.csv"), [IMAGE])
    assert (table.names, table.found) == (["column_1", "url", "n", "n_4"], {"image": "url"})
    assert list(table.rows()) == [(3, ["0", "a.jpg", "x\ny", "007"]), (6, ["1", "b.jpg", "", ""])]


def test_one_column_is_never_divided(tmp_path):
    rows = read(tmp_path / "t.csv", 'path\na, b.jpg\n"c;d.jpg"\n', [IMAGE])
    assert rows == [["a, b.jpg"], ["c;d.jpg"]]


def test_a_stray_quote_swallows_no_rows(tmp_path):
    captions = ['"A dog', "A cat", 'A nail of 2"', '"Stop" it says', '"Unclosed']
    content = "image\tcaption\n" + "".join(f"{n}.jpg\t{c}\n" for n, c in enumerate(captions))
    assert [caption for _, caption in read(tmp_path / "t.tsv", content)] == captions


def test_the_user_can_name_a_column(tmp_path):
    content = "Bild,image\na.jpg,big\n"
    assert read(tmp_path / "t.csv", content, [IMAGE.named("bild")]) == [["a.jpg"]]
    with pytest.raises(NoHeaderError, match=r"no column 'foto' among 'Bild, image'"):
        read(tmp_path / "t.csv", content, [IMAGE.named("foto")])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", "", "t.csv is empty"),
        ("t.csv", "image,label\na.jpg,dog\n", "no caption column among 'image, label'"),
        ("t.csv", "image,text,comment\n", "both 'text' and 'comment'"),
        ("t.csv", "image,text\na.jpg,A dog, wet\n", "line 2 has 3 cells"),
        ("t.csv", ("image,text\n" + "a.jpg,x\n" * 9000 + "é").encode("cp1252"), "9002.*UTF-8"),
        ("t.csv", "image,text\n".encode("utf-16"), "line 1.*UTF-8"),
        ("t.jsonl", '{"image": "a", "text": "b"}\n{"image": ', "line 2: expected one JSON"),
        ("t.parquet", "PAR1 and no more", "as a whole Parquet file"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_cannot_be_read_names_its_cause(tmp_path, name, content, cause):
    with pytest.raises(RaycapError, match=cause):
        read(tmp_path / name, content)


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.parquet"])
def test_a_missing_table_is_not_called_damaged(tmp_path, name):
    with pytest.raises(FileNotFoundError, match=name):
        read(tmp_path / name)


@given(
    st.lists(st.text(st.sampled_from('aé猫 ,;|\t"\n\u2028\\')).map(str.strip)),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_a_csv_writer_writes_is_read_back(tmp_path_factory, texts, mark, end, quoting):
    rows, content = [[f"{n}.jpg", text] for n, text in enumerate(texts)], io.StringIO()
    writer = csv.writer(content, delimiter=mark, lineterminator=end, quoting=quoting)
    writer.writerows([["image", "caption"], *rows])
    assert read(tmp_path_factory.getbasetemp() / "any.csv", content.getvalue()) == rows
