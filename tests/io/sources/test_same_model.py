import numpy as np
import pyarrow as pa

from knc_dask.model.settings import ClusterSettings, FitSettings, TableSettings
from knc_dask.pipeline.cluster import open_runner
from knc_dask.pipeline.fit import fit_model
from knc_dask.search.scorer import Scorer
from tests.io.sources.tables import WRITERS, source_at


def test_the_same_rows_give_the_same_predictions_from_every_format(tmp_path):
    rng = np.random.default_rng(0)
    X, queries = rng.normal(size=(2, 900, 2))
    label = (X[:, 0] * X[:, 1] > 0).astype(int)
    table = pa.table({"a": X[:, 0].copy(), "b": X[:, 1].copy(), "label": label})
    scores = {}
    with open_runner(ClusterSettings(), table.nbytes) as runner:
        for name, write in WRITERS.items():
            source = source_at(write(tmp_path / name, table), label="label")
            model = fit_model(source, TableSettings("label"), FitSettings(budget=12), runner)
            scores[name] = Scorer.for_model(model).score(queries)

    expected = scores["parquet"]
    assert np.mean(expected.codes == (queries[:, 0] * queries[:, 1] > 0)) > 0.8
    for name, found in scores.items():
        np.testing.assert_array_equal(found.codes, expected.codes, name)
        np.testing.assert_array_equal(found.distance, expected.distance, name)
