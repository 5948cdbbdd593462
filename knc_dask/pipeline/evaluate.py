"""Comparing a model's predictions with a labelled table, piece by piece on the workers.

Each task counts (actual, predicted) pairs, so memory grows with the pairs seen, not with the rows
or with the square of the classes.
"""

from collections import Counter
from collections.abc import Iterable
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from knc_dask.io.sources.base import Batch, Piece, Source
from knc_dask.io.table.columns import find_columns, match_columns
from knc_dask.io.table.encode import Encoded, encode_features
from knc_dask.io.table.labels import NO_LABEL, UNKNOWN_LABEL, encode_labels
from knc_dask.model.errors import UserError
from knc_dask.model.evaluation import Evaluation
from knc_dask.model.model import Model
from knc_dask.model.settings import MAX_CLASSES, Rule, TableSettings
from knc_dask.pipeline.runner import Runner
from knc_dask.search.scorer import Scorer

# Rows by (actual, predicted) code. An actual label that the model lacks stands there as text.
Tally = Counter[tuple[int | str, int]]

SKIPPED = -3  # the actual code of a row that is left out for a missing value

# A worker's tasks share one copy of the model, and so pack it once for as long as it is there.
_scorers: WeakKeyDictionary[Model, dict[Rule, Scorer]] = WeakKeyDictionary()


def evaluate_model(
    model: Model, source: Source, table: TableSettings, runner: Runner, rule: Rule | None = None
) -> Evaluation:
    """Score every labelled row, by the model's own rule unless another is given.

    The true labels are in `table.label`, or else in the column that the model was fitted on.
    """
    rule = rule or model.rule
    names = match_columns(source, model.schema)
    label = find_label(source, table.label or model.schema.label)
    job = runner.share(model), rule, names, label, table.missing
    tallies = runner.submit_pieces(_tally_piece, [(piece, *job) for piece in source.pieces])
    total = runner.reduce(add_counts, tallies)
    runner.wait(tallies, "Evaluating")
    return summarise(total.result(), model, rule, source.name)


def find_label(source: Source, label: str) -> str:
    hint = "Name the column that holds the true labels with --label."
    return find_columns(source, [label], hint)[0]


def encode_truth(
    batch: Batch, label: str, classes: pa.Array, encoded: Encoded, missing: str
) -> np.ndarray:
    """Each row's true code, or else `NO_LABEL`, `UNKNOWN_LABEL` or `SKIPPED`."""
    actual = encode_labels(batch.table[label], classes)
    return np.where(encoded.n_missing > 0, SKIPPED, actual) if missing == "skip" else actual


def label_texts(labels: pa.Array | pa.ChunkedArray) -> list[str]:
    """Labels of any type as text. Bytes that are not UTF-8, as in a UUID, are spelled out."""
    try:
        return labels.cast(pa.string()).to_pylist()
    except pa.ArrowInvalid:
        return [label.decode(errors="backslashreplace") for label in labels.to_pylist()]


def tally_batches(
    batches: Iterable[Batch],
    model: Model,
    scorer: Scorer,
    names: list[str],
    label: str,
    missing: str,
) -> Tally:
    """Count the pairs in batches that hold the feature columns `names`, and `label`."""
    tally: Tally = Counter()
    for batch in batches:
        encoded = encode_features(batch, names, model.schema, missing)
        predicted = np.where(encoded.unusable, -1, scorer.predict(encoded.X))
        actual = encode_truth(batch, label, model.classes, encoded, missing)
        unknown = actual == UNKNOWN_LABEL
        tally.update(_count_pairs(actual[~unknown], predicted[~unknown]))
        if unknown.any():
            texts = label_texts(batch.table[label].filter(unknown))
            tally.update(zip(texts, predicted[unknown].tolist(), strict=True))
            _check_unknown(tally, label)
    return tally


def summarise(tally: Tally, model: Model, rule: Rule, name: str) -> Evaluation:
    """Turn the counts for the table called `name` into figures."""
    n_known = len(model.classes)
    unknown = sorted({actual for actual, _ in tally if isinstance(actual, str)})
    positions = {text: n_known + i for i, text in enumerate(unknown)}
    cells = sorted(
        (positions[actual] if isinstance(actual, str) else actual, predicted, rows)
        for (actual, predicted), rows in tally.items()
    )
    actual, predicted, counts = np.array(cells, np.int64).reshape(-1, 3).T
    used = actual >= 0
    if not used.any():
        raise UserError(f"{name} has no usable row with a label, so there is nothing to evaluate.")
    return Evaluation(
        labels=model.classes.to_pylist() + unknown,
        n_known=n_known,
        actual=actual[used],
        predicted=predicted[used],
        counts=counts[used],
        rule=rule,
        n_unlabelled=int(counts[actual == NO_LABEL].sum()),
        n_skipped=int(counts[actual == SKIPPED].sum()),
    )


def _tally_piece(
    piece: Piece, model: Model, rule: Rule, names: list[str], label: str, missing: str
) -> Tally:
    batches = piece.batches(list(dict.fromkeys([*names, label])))
    scorers = _scorers.setdefault(model, {})
    if rule not in scorers:
        scorers[rule] = Scorer.for_model(model, rule)
    return tally_batches(batches, model, scorers[rule], names, label, missing)


def _count_pairs(actual: np.ndarray, predicted: np.ndarray) -> Tally:
    # One integer per pair sorts far faster than rows of two do.
    keys = actual.astype(np.int64) * 2**32 + (predicted + 1)
    keys, counts = np.unique(keys, return_counts=True)
    pairs = zip((keys // 2**32).tolist(), (keys % 2**32 - 1).tolist(), strict=True)
    return Counter(dict(zip(pairs, counts.tolist(), strict=True)))


def add_counts(tallies: list[Counter]) -> Counter:
    total: Counter = Counter()
    for tally in tallies:
        total.update(tally)
    return total


def _check_unknown(tally: Tally, label: str) -> None:
    if len({actual for actual, _ in tally if isinstance(actual, str)}) > MAX_CLASSES:
        raise UserError(
            f"Column {label!r} has over {MAX_CLASSES:,} labels that the model lacks. "
            "Name the column that holds the true labels with --label."
        )
