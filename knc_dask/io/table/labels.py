"""Labels and weights: which rows take part in a fit, and as what."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knc_dask.io.sources.base import Batch
from knc_dask.io.table.cells import (
    locate_cell,
    parse_numbers,
    plain,
    read_numbers,
    read_text,
    to_mask,
)
from knc_dask.io.table.columns import is_list, kind_of
from knc_dask.model.errors import UserError
from knc_dask.model.settings import MAX_CLASSES

NO_LABEL, UNKNOWN_LABEL = -1, -2
_FEW = 20  # up to this many values may be classes, whatever they look like


@dataclass(frozen=True, eq=False)
class Examples:
    """One entry for each label of each row that has a label and a positive weight."""

    rows: np.ndarray  # positions in the batch
    labels: pa.Array
    weights: np.ndarray

    def keep(self, mask: np.ndarray) -> "Examples":
        if mask.all():
            return self
        return Examples(self.rows[mask], self.labels.filter(mask), self.weights[mask])

    def pick(self, values: np.ndarray) -> np.ndarray:
        """The batch's `values` for these examples, uncopied when they are the whole batch."""
        whole = len(values) == len(self.rows) and (np.diff(self.rows) == 1).all()
        return values if whole else values[self.rows]


@dataclass(frozen=True, eq=False)
class ClassTally:
    """Classes in order of first appearance, with their rows and total weight."""

    classes: pa.Array
    counts: np.ndarray
    weights: np.ndarray

    @staticmethod
    def of(labels: pa.Array, counts: np.ndarray, weights: np.ndarray) -> "ClassTally":
        classes = pc.unique(labels)
        codes = pc.index_in(labels, classes).to_numpy()
        return ClassTally(
            classes, np.bincount(codes, counts).astype(np.int64), np.bincount(codes, weights)
        )

    @staticmethod
    def pool(tallies: Sequence["ClassTally"]) -> "ClassTally":
        return ClassTally.of(
            pa.concat_arrays([tally.classes for tally in tallies]),
            np.concatenate([tally.counts for tally in tallies]),
            np.concatenate([tally.weights for tally in tallies]),
        )


def read_examples(batch: Batch, label: str, weight: str | None) -> Examples:
    """A list of labels makes its row an example of each."""
    labels, rows = plain(batch.table[label]), np.arange(len(batch.table))
    if is_list(labels.type):
        rows = np.repeat(rows, pc.list_value_length(labels).fill_null(0).to_numpy())
        labels = plain(labels.flatten())
    if pa.types.is_nested(labels.type):
        raise UserError(f"The label column {label!r} has type {labels.type}, not plain values.")
    examples = Examples(rows, _comparable(labels), np.ones(len(rows)))
    examples = examples.keep(_has_label(examples.labels))
    if weight is None:
        return examples
    weights = read_numbers(batch, weight)[examples.rows].astype(np.float64)
    if (bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))).size:
        raise UserError(
            f"{locate_cell(batch, weight, examples.rows[bad[0]])} holds {weights[bad[0]]}, but a "
            "weight must be a finite number, zero or more."
        )
    return Examples(examples.rows, examples.labels, weights).keep(weights > 0)


def encode_labels(column: pa.ChunkedArray | pa.Array, classes: pa.Array) -> np.ndarray:
    """Int32 positions in `classes`, or `NO_LABEL` or `UNKNOWN_LABEL`.

    Labels of another type match by their text, so that 7 in a CSV finds the class "7".
    """
    labels = _comparable(plain(column))
    if is_list(labels.type):
        raise UserError("The label column holds lists, but this needs one label for each row.")
    present = _has_label(labels)
    if labels.type != classes.type:
        try:
            labels, classes = labels.cast(pa.large_string()), classes.cast(pa.large_string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise UserError(
                f"Labels of type {labels.type} cannot be matched with the model's, which are "
                f"{classes.type}. Store them as that type."
            ) from None
        if {value.lower() for value in classes[:3].to_pylist()} <= {"true", "false"}:
            labels, classes = pc.utf8_lower(labels), pc.utf8_lower(classes)
    codes = pc.index_in(labels, classes).fill_null(UNKNOWN_LABEL).to_numpy()
    return np.where(present, codes, NO_LABEL).astype(np.int32)


def check_classes(tally: ClassTally, label: str, complete: bool) -> None:
    """Refuse measurements and ids as labels. Unless `complete`, more rows are still to come."""
    n_classes, n_rows = len(tally.classes), int(tally.counts.sum())
    if n_classes <= _FEW:
        return
    if n_classes > MAX_CLASSES:
        problem = f"more than the limit of {MAX_CLASSES:,} distinct values"
    elif complete and n_classes > 0.9 * n_rows:
        problem = f"{n_classes:,} distinct values in {n_rows:,} rows"
    elif _is_continuous(tally.classes):
        problem = "continuous values"
    else:
        return
    raise UserError(f"The label column {label!r} has {problem}. Name a column of classes.")


def _is_continuous(classes: pa.Array) -> bool:
    if kind_of(classes.type) not in ("number", "text") or pa.types.is_integer(classes.type):
        return False
    numbers, is_word = parse_numbers(read_text(classes[:1000]))
    return not is_word.any() and bool((numbers[np.isfinite(numbers)] % 1).any())


def _comparable(labels: pa.Array) -> pa.Array:
    """In a type that Arrow can hash and sort, with -0.0 and 0.0 as one value."""
    if pa.types.is_floating(labels.type):
        floats = labels.cast(pa.float32()) if labels.type == pa.float16() else labels
        return pc.add(floats, pa.scalar(0, floats.type))
    return labels.cast(pa.string()) if labels.type in (pa.string_view(), pa.null()) else labels


def _has_label(labels: pa.Array) -> np.ndarray:
    if labels.type in (pa.string(), pa.large_string()):
        return to_mask(pc.not_equal(labels, ""))
    return ~to_mask(labels.is_null(nan_is_null=True))
