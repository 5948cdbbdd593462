import pytest

from knc_dask.pipeline.gate import Accuracy, Comparison, judge

USUAL = Accuracy(0.95, 1000)


@pytest.mark.parametrize(
    ("found", "usual", "seen", "max_drop", "passed"),
    [
        pytest.param(Comparison(1000, 920, 20, 30), USUAL, False, 0, True, id="noise"),
        pytest.param(Comparison(1000, 920, 5, 30), USUAL, False, 0, False, id="real drop"),
        pytest.param(Comparison(1000, 920, 5, 30), USUAL, False, 0.02, True, id="allowed drop"),
        pytest.param(Comparison(1000, 945, 0, 55), USUAL, True, 0, True, id="memorised rows"),
        pytest.param(Comparison(1000, 850, 0, 150), USUAL, True, 0, False, id="worse even so"),
        pytest.param(Comparison(1000, 945, 0, 55), None, True, 0, False, id="no earlier figure"),
        pytest.param(Comparison(1000, 110, 220, 220), USUAL, False, 0, False, id="scrambled"),
        pytest.param(Comparison(1000, 500, 440, 10), USUAL, False, 0, True, id="drift"),
        pytest.param(Comparison(0, 0, 0, 0), USUAL, False, 0, True, id="no rows"),
    ],
)
def test_verdict(found, usual, seen, max_drop, passed):
    assert judge(found, usual, seen, max_drop).passed == passed
