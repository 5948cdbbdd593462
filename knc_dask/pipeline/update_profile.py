"""The first stage of an update: the new rows' classes, with columns read as the model has them."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from knc_dask.io.sources.base import Piece, Source
from knc_dask.io.table.columns import find_columns, match_columns
from knc_dask.io.table.encode import encode_features
from knc_dask.io.table.labels import ClassTally, check_classes, encode_labels, read_examples
from knc_dask.model.errors import UserError
from knc_dask.model.profile import Profile
from knc_dask.model.schema import Schema
from knc_dask.model.settings import TableSettings
from knc_dask.pipeline.runner import Runner

_Survey = tuple[ClassTally | None, np.dtype, np.ndarray]  # classes, type, and `_NOTES`' numbers
_NOTES = (
    "Rows left out for no label, zero weight or a missing value",
    "Missing values filled with the training median",
    "Category values that the model does not know, read as all zeros",
)


def profile_update(schema: Schema, source: Source, table: TableSettings, runner: Runner) -> Profile:
    """The profile that partitioning needs. Its feature statistics are zeros: nothing is rescaled.

    No column's kind is judged afresh, so a batch may be one row, or lack a category.
    """
    (label,) = find_columns(source, [table.label or schema.label])
    weight = find_columns(source, [table.weight])[0] if table.weight else None
    zeros = np.zeros(schema.n_features)
    schema = replace(schema, label=label, fills=zeros if schema.fills is None else schema.fills)
    shared = (
        runner.share(schema),
        runner.share(match_columns(source, schema)),
        weight,
        table.missing,
    )
    tasks = runner.submit_pieces(_survey, [(piece, *shared) for piece in source.pieces])
    surveys: list[_Survey] = runner.gather(tasks, "Profile")
    if not (tallies := [tally for tally, _, _ in surveys if tally]):
        raise UserError(f"{source.name} has no row with a label in {label!r} to learn from.")
    total = ClassTally.pool(tallies)
    check_classes(total, label, complete=False)
    none = np.zeros(0, np.int64)
    numbers = np.sum([numbers for _, _, numbers in surveys], axis=0)
    return Profile(
        schema=schema,
        classes=total.classes,
        class_counts=total.counts,
        class_weights=total.weights,
        piece_counts=[
            (encode_labels(tally.classes, total.classes), tally.counts) if tally else (none, none)
            for tally, _, _ in surveys
        ],
        means=zeros,
        deviations=zeros,
        minima=zeros,
        maxima=zeros,
        dtype=np.result_type(*{dtype for _, dtype, _ in surveys}).name,
        n_missing=0,  # encoding has filled them
        notes=tuple(f"{note}: {n:,}." for note, n in zip(_NOTES, numbers, strict=True) if n),
    )


def join_classes(old: pa.Array, new: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The `new` classes and then the other `old` ones, in their type, and each old one's place."""
    known = encode_labels(new, old)
    unknown = new.filter(known < 0)
    try:
        pool = pa.concat_arrays([old, unknown.cast(old.type)])
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        pool = old
    if len(pool.unique()) != len(old) + len(unknown):
        raise UserError(
            f"The model's labels have type {old.type}, and new labels such as "
            f"{unknown[0].as_py()!r} are not all distinct values of it. Convert them, or fit anew."
        )
    present = np.where(known < 0, len(old) + np.cumsum(known < 0) - 1, known)
    order = np.concatenate([present, np.setdiff1d(np.arange(len(old)), known)])
    return pool.take(order), np.argsort(order)[: len(old)].astype(np.int32)


def _survey(
    piece: Piece, schema: Schema, features: list[str], weight: str | None, missing: str
) -> _Survey:
    tallies: list[ClassTally] = []
    dtype, numbers = np.dtype(np.uint8), np.zeros(len(_NOTES), np.int64)
    for batch in piece.batches([*features, schema.label, *([weight] if weight else [])]):
        examples = read_examples(batch, schema.label, weight)
        if len(examples.rows):
            encoded = encode_features(batch, features, schema, missing)
            if missing == "skip":
                examples = examples.keep(examples.pick(encoded.n_missing) == 0)
            dtype = np.result_type(dtype, encoded.X.dtype)
            numbers[1:] += examples.pick(encoded.n_missing).sum(), encoded.n_unseen
        numbers[0] += len(batch.table) - len(np.unique(examples.rows))
        if len(examples.rows):
            ones = np.ones(len(examples.rows))
            tallies = [
                ClassTally.pool([*tallies, ClassTally.of(examples.labels, ones, examples.weights)])
            ]
            check_classes(tallies[0], schema.label, complete=False)
    return (tallies[0] if tallies else None), dtype, numbers
