"""The arrays and frames that Python callers pass, checked and turned into Arrow or NumPy."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from knc_dask.io.sources.memory import LABEL, VECTOR, WEIGHT, table_source, vector_column
from knc_dask.io.table.cells import plain
from knc_dask.io.table.columns import kind_of, match_columns
from knc_dask.io.table.encode import encode_features
from knc_dask.model.errors import UserError
from knc_dask.model.schema import Schema
from knc_dask.model.settings import TableSettings


def column_names(X: Any) -> list[str] | None:
    """Of a pandas, Polars, Dask or Arrow table whose columns are all named by text."""
    names = X.column_names if isinstance(X, pa.Table) else list(getattr(X, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def table_settings(X: Any, y: Any, weighted: bool) -> TableSettings:
    """The roles of the columns that `training_table` makes: every column of `X` is a feature."""
    features = column_names(X) or [VECTOR]
    label, weight = getattr(y, "name", None) if hasattr(y, "to_frame") else None, WEIGHT
    label = label if label and isinstance(label, str) else LABEL
    while label in features:
        label += "_"
    while weight in (*features, label):
        weight += "_"
    return TableSettings(label, features, weight=weight if weighted else None, missing="error")


def training_table(X: Any, y: Any, weights: Any, table: TableSettings) -> pa.Table:
    """Features, labels and weights side by side, paired by position."""
    rows = _to_arrow(X) if column_names(X) else pa.table({VECTOR: vector_column(to_matrix(X))})
    columns = {table.label: to_labels(y)}
    if table.weight:
        columns[table.weight] = pa.array(column_or_1d(weights, dtype=np.float64))
    for name, column in columns.items():
        if len(column) != len(rows):
            what = "labels" if name == table.label else "sample weights"
            raise UserError(f"X has {len(rows):,} rows, but there are {len(column):,} {what}.")
        rows = rows.append_column(name, column)
    return rows


def to_matrix(X: Any) -> np.ndarray:
    """A 2-D array of real numbers, uncopied if it is one. NaN is left for the reader to find."""
    if type(X) is np.ndarray and X.ndim == 2 and X.shape[1] and X.dtype.kind in "fiub":
        return X
    return check_array(X, ensure_all_finite=False, ensure_min_samples=0)


def feature_blocks(X: Any, schema: Schema) -> Iterable[np.ndarray]:
    """A model's features for the rows of `X`, in blocks. A frame's columns are matched by name."""
    names = column_names(X)
    wanted = [column.name for column in schema.columns]
    is_vector = [column.kind for column in schema.columns] == ["vector"]
    by_position = not schema.named or (is_vector and wanted[0] not in (names or ()))
    if names is None or (by_position and len(names) == schema.n_features > 1):
        matrix = to_matrix(X)
        check_width(matrix, schema)
        return [matrix]
    if names == wanted and len(names) == schema.n_features and _is_plain_pandas(X):
        return [X.to_numpy()]
    source = table_source(_to_arrow(X, schema))
    names = match_columns(source, schema)
    batches = (batch for piece in source.pieces for batch in piece.batches(names))
    if not source.pieces:
        return [np.empty((0, schema.n_features))]
    return (encode_features(batch, names, schema, "error").X for batch in batches)


def check_width(X: Any, schema: Schema) -> None:
    """Refuse an array, though not a named frame, whose width is not the model's."""
    if column_names(X) is None and (width := np.shape(X)[-1]) != schema.n_features:
        raise UserError(
            f"X has {width} features, but KNCClassifier is expecting {schema.n_features} "
            "features as input."
        )


def _is_pandas(X: Any) -> bool:
    return isinstance(X, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def _is_plain_pandas(X: Any) -> bool:
    dtypes = set(X.dtypes.tolist()) if _is_pandas(X) else set()
    return len(dtypes) == 1 and all(isinstance(t, np.dtype) and t.kind in "fiu" for t in dtypes)


def _to_arrow(X: Any, schema: Schema | None = None) -> pa.Table:
    if not _is_pandas(X):
        return pa.table(X)
    if schema and schema.named:  # other columns may hold things that Arrow cannot
        wanted = {column.name.strip().lower() for column in schema.columns}
        X = X.loc[:, [name.strip().lower() in wanted for name in X.columns]]
    columns = X.to_numpy().T if _is_plain_pandas(X) else [column for _, column in X.items()]
    try:
        return pa.table([pa.array(column) for column in columns], names=list(X.columns))
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise UserError(f"A column of X mixes numbers with other values: {error}") from error


def to_labels(y: Any) -> pa.Array:
    """One label for each row, or a list of labels."""
    if y is None:
        raise UserError("KNCClassifier requires y to be passed, but the target y is None.")
    is_column = hasattr(y, "to_frame") or isinstance(y, pa.Array | pa.ChunkedArray)
    has_lists = isinstance(y, list) and any(isinstance(v, list | tuple) and len(v) != 1 for v in y)
    if not is_column and not has_lists:
        y = column_or_1d(y, warn=True)
    try:
        y = y.to_arrow() if hasattr(y, "to_arrow") else y
        labels = plain(y if isinstance(y, pa.Array | pa.ChunkedArray) else pa.array(y))
    except (pa.ArrowException, OverflowError) as error:
        raise UserError(f"Unknown label type: y must hold values of one type. {error}") from error
    if labels.null_count:
        raise UserError(f"Input y contains NaN or None in {labels.null_count:,} rows; drop them.")
    if pa.types.is_floating(labels.type):
        check_classification_targets(pc.unique(labels.cast(pa.float64())).to_numpy().repeat(2))
    if (
        kind_of(labels.type) == "text"
        and labels.type != pa.bool_()
        and "" in pc.unique(labels).to_pylist()
    ):
        raise UserError("Input y contains an empty label; drop those rows, or name their class.")
    return labels
