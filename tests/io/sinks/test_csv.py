import csv

import pyarrow as pa

from knc_dask.io.store import write_model
from tests.io.models import plain_model
from tests.pipeline.scoring import rows, score, write_table


def test_formulas_stay_text_and_signed_numbers_stay_as_they_are(tmp_path):
    write_model(plain_model(pa.array(["-1", "=1+1", 'a,"b"\n'])), tmp_path / "model")
    table = rows(0, 3).append_column("=note", pa.array(["@SUM(A1)", "+", "-2+3"]))
    data = write_table(table, tmp_path / "in.parquet")
    score(data, tmp_path / "model", tmp_path / "out.csv", keep=["=note"])
    with open(tmp_path / "out.csv", newline="", encoding="utf-8") as file:
        assert [line[:2] for line in csv.reader(file)] == [
            ["'=note", "prediction"],
            ["'@SUM(A1)", "-1"],
            ["+", "'=1+1"],
            ["'-2+3", 'a,"b"\n'],
        ]
