from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from knc_dask.model.errors import UserError
from tests.io.sources.tables import put_parquet, read, source_at

DAYS = [1, 2, 3, 4]
TABLE = {
    "id": [0, 1, 2, 3],
    "small": pa.array([1, 2, 200, None], pa.uint8()),
    "x": pa.array([0.1, float("nan"), None, 4], pa.float32()),
    "price": [Decimal("1.10"), Decimal("2.50"), Decimal("3.00"), None],
    "Full name": ["it's", "b", None, "x' or 1=1"],
    "code": ["01", "1", "10", "9"],
    "flag": [True, False, None, True],
    "day": [date(2024, 1, day) for day in DAYS],
    "time": pa.array([datetime(2024, 1, d, tzinfo=UTC) for d in DAYS], pa.timestamp("ns", "UTC")),
    "written": [f"2024-01-0{day}" for day in DAYS],
    "british": [f"0{day}/01/2024" for day in DAYS],
}


@pytest.fixture(scope="module", params=[1, 2, 4])
def url(request, tmp_path_factory):
    """Row groups of several sizes, so that pruning must agree with testing each row."""
    return put_parquet(
        tmp_path_factory.mktemp("where") / "t.parquet", TABLE, row_group_size=request.param
    )


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ("id = 1 OR id == 2 AND id > 2", [1]),
        ("not (id < 1 or id >= 3)", [1, 2]),
        ("id not in (0, 3)", [1, 2]),
        ("id not between 1 and 2", [0, 3]),
        ("small > 1.5 and small < 1000 and small > -1", [1, 2]),
        ("small <> 2", [0, 2]),
        ("x = 0.1", [0]),
        ("not x > 1", [0]),
        ("x is null", [1, 2]),
        ("x is not null", [0, 3]),
        ("price <= 2.5", [0, 1]),
        ("\"full name\" = 'it''s'", [0]),
        ("`Full name` = 'x'' or 1=1'", [3]),
        ("code = '01'", [0]),
        ("code > 2", [2, 3]),
        ("flag = true", [0, 3]),
        ("day between 2024-01-02 and '2024-01-03'", [1, 2]),
        ("time > '2024-01-03'", [3]),
        ("time >= '2024-01-03T01:00+01:00'", [2, 3]),
        ("written < '2024-01-03'", [0, 1]),
        ("id > 99", []),
    ],
)
def test_rows_chosen(url, where, ids):
    assert read(url, where=where)["id"] == ids


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("__import__('os').getcwd()", "Cannot read the filter"),
        ("id = 1; drop table t", "expected AND or OR, but found ';'"),
        ("id >", "expected a value, but found its end"),
        ("id = null", "IS NULL"),
        ("(" * 2000, "nesting"),
        ("size > 1", "names 'size', but the columns are id, small"),
        ("day > 'soon'", "'day', which is date32"),
        ("british > '2024-01-02'", "holds '01/01/2024'"),
    ],
    ids=range(8),
)
def test_bad_filters(url, where, message):
    with pytest.raises(UserError, match=message):
        source_at(url, where=where)
