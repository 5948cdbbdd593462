from pathlib import Path

import pytest

from knc_dask import UserError

REDUCE = '[reduce]\ncron = "0 2 * * *"\ndata = "d"\nlabel = "y"\nmodel = "m"\n'


def read(path):
    from knc_dask.flows.schedule import read_deployments

    return read_deployments(str(path))


def test_the_example_file():
    reduce, score = read(Path(__file__).parents[2] / "infra/schedule.toml")
    assert (reduce.full_name, score.full_name) == ("knc-reduce/schedule", "knc-score/schedule")
    assert reduce.schedules[0].schedule.cron == "0 2 * * *"
    assert reduce.parameters["gate"]
    assert score.parameters["incremental"]


@pytest.mark.parametrize(
    "line", ['exclude = "a"', 'exclude = ["a"]', "budget = 0.1", "budget = {a = 1}", "max_drop = 1"]
)
def test_a_value_may_be_written_in_any_of_its_forms(line, tmp_path):
    (tmp_path / "schedule.toml").write_text(REDUCE + line)
    assert line.split()[0] in read(tmp_path / "schedule.toml")[0].parameters


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "schedules nothing"),
        ("[reduce", "not valid TOML"),
        ("[fit]", "unknown entry 'fit'"),
        (REDUCE + "buget = 3", "Did you mean budget"),
        (REDUCE + "budget = -3", r"In \[reduce\].*The budget is -3"),
        (REDUCE + 'gate = "false"', "gate is 'false'.*boolean"),
        (REDUCE.replace('"d"', '["a", "b"]'), "data is .*string"),
        (REDUCE + 'where = "day >"', r"In \[reduce\].*filter"),
        (REDUCE + 'encoding = "ansii"', "'ansii' is unknown"),
        (REDUCE.replace('label = "y"', ""), "label is missing"),
        (REDUCE.replace("0 2 * * *", "nightly"), "cron string"),
        ('timezone = "Mars"\n' + REDUCE, "Mars"),
        (REDUCE.replace('"d"', '"s3://me:hunter2@lake/d"'), "s3://lake/d holds credentials"),
    ],
)
def test_a_mistake_is_found_before_anything_is_scheduled(text, message, tmp_path):
    (tmp_path / "schedule.toml").write_text(text)
    with pytest.raises(UserError, match=message) as caught:
        read(tmp_path / "schedule.toml")
    assert "\n" not in str(caught.value)
