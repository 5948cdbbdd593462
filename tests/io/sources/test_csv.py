import bz2
import csv
import gzip
import io
import lzma
import zipfile

import numpy as np
import pyarrow as pa
import pytest

from knc_dask.model.errors import UserError
from tests.io.sources.tables import encoded, put, read, rows_of, source_at

CLEAN = "x,y,label\n1.5,1200.25,a\n-2.5,3.5,é b\n0.25,,a\n"
COMMAS = CLEAN.replace(",", ";").replace(".", ",")
ROWS = {"x": [1.5, -2.5, 0.25], "y": [1200.25, 3.5, None], "label": ["a", "é b", "a"]}
UNTIDY = {
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": COMMAS,
    "quoted decimal commas": 'x,y,label\n"1,5","1200,25",a\n"-2,5","3,5",é b\n"0,25",,a\n',
    "thousands": CLEAN.replace("1200.25", '"1,200.25"'),
    "thousands and commas": COMMAS.replace("1200", "1.200"),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line break": CLEAN.strip(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": "Field survey\nMarch, 2024\n\n" + CLEAN,
    "padded title": "Field survey;;\n;;\n" + COMMAS,
    "title and decimal commas": "Field survey\n\n" + COMMAS,
    "separator line": "sep=;\n" + COMMAS,
    "spaces": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "spaces round quotes": CLEAN.replace(",é b", ', "é b" '),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "marker": CLEAN.replace(",,", ", n/a ,"),
    "a German spreadsheet's marker": COMMAS.replace(";;", ";#NV;"),
    "negatives in brackets": CLEAN.replace("-2.5", "(2.5)"),
    "trailing minus": COMMAS.replace("-2,5", "2,5-"),
    "currency": COMMAS.replace("1200,25", "1.200,25 €").replace("3,5", "3,5 €"),
    "typeset minus": CLEAN.replace("-", "\u2212"),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.csv"


@pytest.mark.parametrize("text", UNTIDY.values(), ids=UNTIDY)
def test_untidy_files_give_the_clean_rows(path, text):
    assert read(put(path, text), label="Label") == ROWS


def zipped(data):
    def write(file):
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("t.csv", data)

    return encoded(write)


@pytest.mark.parametrize(
    ("suffix", "pack"),
    [
        ("gz", gzip.compress),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
        ("lz4", lambda data: pa.compress(data, "lz4", asbytes=True)),
        ("zip", zipped),
    ],
)
def test_compressed(path, suffix, pack):
    assert read(put(f"{path}.{suffix}", pack(CLEAN.encode()))) == ROWS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_an_encoding_is_given_and_never_guessed(path, encoding):
    put(path, CLEAN.encode(encoding))
    assert read(path, encoding=encoding) == ROWS
    with pytest.raises(UserError, match="--encoding"):
        read(path)


@pytest.mark.parametrize(
    "labels",
    [["007", "7"], ["NA", "None"], ["yes", "no"], ["1.0", "1"], [-1, 2**53 + 1], ["True", "False"]],
)
def test_labels_come_back_as_written(path, labels):
    put(path, "x,label\n" + "".join(f"0.5,{label}\n" for label in labels))
    assert list(map(repr, read(path, label="label")["label"])) == list(map(repr, labels))


def test_columns_of_a_table_as_people_keep_it(path):
    text = ",n,zip,sex,ok,size\n0,3,01234,NA,TRUE,1.5\n1,NA,99999,F,false,big\n2,5,,M,,?\n"
    source = source_at(put(path, text))
    assert rows_of(source) == {
        "Unnamed: 0": [0, 1, 2],
        "n": [3, None, 5],
        "zip": ["01234", "99999", None],
        "sex": ["NA", "F", "M"],
        "ok": [True, False, None],
        "size": ["1.5", "big", None],
    }
    assert "'?', 'NA' means missing" in source.notes[-1]


@pytest.mark.parametrize(
    ("text", "value"),
    [("x,y\n3.750,1\n", 3.75), ("x;y\n3.750;0.5\n", 3.75), ("x;y\n3.750;0,5\n", 3750)],
)
def test_the_rest_of_the_file_tells_what_a_point_means(path, text, value):
    assert read(put(path, text))["x"] == [value]


def test_numbered_columns_are_a_header(path):
    assert read(put(path, "0,1,2\n5,3,1\n")) == {"0": [5], "1": [3], "2": [1]}
    assert list(read(put(path, "400,500,600\n5,3,1\n"))) == ["400", "500", "600"]


def test_one_row_keeps_a_category_that_looks_like_a_marker(path):
    assert read(put(path, "x,garage\n1,None\n")) == {"x": [1], "garage": ["None"]}


def test_a_header_alone_is_an_empty_table(path):
    assert read(put(path, "x,label\n")) == {"x": [], "label": []}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("5.1,3.5,a\n4.9,3.0,b\n", "seems to have no header"),
        ("5,1;3,5;a\n4,9;3,0;b\n", "seems to have no header"),
        ("x,x,label\n1,2,a\n", "two columns called 'x'"),
        ("x;label\n1,234;a\n5;b\n", "'x' in row 1 of .* '1,234', which may have a decimal mark"),
        ("x;label\n950;a\n3.750;b\n", "'x' in row 2 of .* '3.750', which may have a decimal mark"),
        (CLEAN + "1,2,a,extra\n", "has 4 cell.*1,2,a,extra"),
        (CLEAN + '1,2,"open\n3,4,b\n', 'never closed: "open'),
    ],
)
def test_what_is_ambiguous_or_broken_is_told(path, text, message):
    with pytest.raises(UserError, match=message):
        read(put(path, text))


@pytest.mark.usefixtures("tiny_pieces")
class TestBeyondTheSample:
    START = "id,x,label\n" + "".join(f"{i},{i},{i % 3}\n" for i in range(2000))

    def test_a_late_fraction_and_label_are_kept(self, path):
        rows = read(put(path, self.START + "2000,0.5,01\n"), label="label")
        assert (rows["id"][-1], rows["x"][-1], rows["label"][-2:]) == (2000, 0.5, ["1", "01"])

    def test_integer_labels_stay_integers(self, path):
        assert read(put(path, self.START), label="label")["label"][:3] == [0, 1, 2]

    @pytest.mark.parametrize(("row", "column"), [("7,oops,1", "x"), ("007,1,1", "id")])
    def test_a_late_stray_cell_is_named_if_it_is_read(self, path, row, column):
        source = source_at(put(path, f"{self.START}{row}\n"), label="label")
        assert len(rows_of(source, ["label"])["label"]) == 2001
        with pytest.raises(UserError, match=rf"'{column}' in row 2,001 of .*t\.csv holds"):
            rows_of(source)

    @pytest.mark.parametrize("pack", [bytes, gzip.compress])
    @pytest.mark.parametrize("seed", range(3))
    def test_cuts_never_fall_inside_quotes(self, path, seed, pack):
        rng = np.random.default_rng(seed)
        scraps = ["\n", "\r\n", ",", '"', "1,2\n", "word", '","']
        notes = ["<" + "".join(rng.choice(scraps, rng.integers(6))) + ">" for _ in range(2000)]
        text = io.StringIO()
        csv.writer(text).writerows([("id", "note"), *enumerate(notes)])
        url = put(f"{path}.gz" if pack is gzip.compress else path, pack(text.getvalue().encode()))
        assert read(url) == {"id": list(range(2000)), "note": notes}


def test_a_folder_whose_files_differ(tmp_path):
    put(tmp_path / "day=1/a.csv", "x,y\n1,2\n")
    put(tmp_path / "day=2/a.csv", "y,x\n4,3.5\n")
    assert read(tmp_path) == {"x": [1, 3.5], "y": [2, 4], "day": [1, 2]}
    put(tmp_path / "day=3/short.csv", "x\n5\n")
    with pytest.raises(UserError, match=r"'y' is missing from .*short\.csv"):
        read(tmp_path)


def test_a_row_of_totals_is_pointed_out(path):
    assert "begins with 'Total'" in source_at(put(path, "label,x\na,1\nb,2\nTotal,3\n")).notes[-1]
