from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics

from knc_dask.io.sources.memory import TablePiece, table_source
from knc_dask.model.errors import UserError
from knc_dask.model.settings import ClusterSettings, Rule, TableSettings
from knc_dask.pipeline.cluster import open_runner
from knc_dask.pipeline.evaluate import evaluate_model
from tests.io.models import plain_model


def evaluate(model, columns, piece_rows=1000, scheduler=None, rule=None, **options):
    table = pa.table(columns)
    pieces = [TablePiece(table.slice(i, piece_rows), i) for i in range(0, len(table), piece_rows)]
    source = replace(table_source(table), pieces=pieces)
    with open_runner(ClusterSettings(scheduler=scheduler), 0) as runner:
        return evaluate_model(model, source, TableSettings(**options), runner, rule)


@pytest.mark.parametrize("on_cluster", [False, True])
def test_figures_match_scikit_learn(request, on_cluster):
    rng = np.random.default_rng(0)
    actual = rng.choice(3, 500, p=[0.7, 0.2, 0.1])
    x = 10 * actual + rng.normal(0, 5, 500)
    predicted = np.abs(x[:, None] - [0, 10, 20]).argmin(1)
    scheduler = request.getfixturevalue("cluster_address") if on_cluster else None
    columns = {"y": np.zeros(500), "label": np.array(["a", "b", "c"])[actual], "x": x}

    found = evaluate(plain_model(), columns, 37, scheduler)

    matrix = np.zeros((3, 3), int)
    matrix[found.actual, found.predicted] = found.counts
    np.testing.assert_array_equal(matrix, metrics.confusion_matrix(actual, predicted))
    assert found.accuracy == metrics.accuracy_score(actual, predicted)
    assert found.balanced_accuracy == metrics.balanced_accuracy_score(actual, predicted)
    expected = metrics.precision_recall_fscore_support(actual, predicted)
    np.testing.assert_allclose(
        [found.precision, found.recall, found.f1, found.class_rows], expected
    )


def test_unknown_labels_and_empty_rows_are_errors_and_unlabelled_rows_are_counted():
    columns = {
        "x": [0.0, 10, 0, 10, 0, None],
        "y": [0.0, 0, 0, 0, 0, None],
        "label": ["a", "b", "emu", "emu", None, "a"],
    }
    found = evaluate(plain_model(), columns, 2)
    assert found.labels == ["a", "b", "c", "emu"]
    assert (found.rows, found.n_unknown, found.n_unlabelled, found.n_unpredicted) == (5, 2, 1, 1)
    assert found.accuracy == 2 / 5
    assert found.balanced_accuracy == (0.5 + 1 + 0) / 3

    skipping = evaluate(plain_model(), columns, missing="skip")
    assert (skipping.rows, skipping.n_skipped, skipping.n_unpredicted) == (4, 1, 0)


def test_another_rule_and_label_column():
    model = plain_model()
    model = replace(model, cliques=replace(model.cliques, radii=np.array([9, 0.5, 0])))
    columns = {"x": [8.0], "y": [0.0], "truth": ["a"]}
    assert evaluate(model, columns, label="truth").accuracy == 1
    assert evaluate(model, columns, label="truth", rule=Rule("center")).accuracy == 0


@pytest.mark.parametrize(
    ("labels", "message"),
    [({}, "'label' is missing"), ({"label": pa.array([None], pa.string())}, "nothing to evaluate")],
)
def test_a_table_without_labels_is_refused(labels, message):
    with pytest.raises(UserError, match=message):
        evaluate(plain_model(), {"x": [0.0], "y": [0.0], **labels})
