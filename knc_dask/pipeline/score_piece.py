"""Scoring one piece on a worker: read, encode, search and write, a batch at a time."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from knc_dask.io.checkpoint import load_checkpoint, save_checkpoint
from knc_dask.io.folders import open_file
from knc_dask.io.sinks.base import VERSION_COLUMN, Part, Sink
from knc_dask.io.sources.base import Batch, Piece, Source
from knc_dask.io.storage import locate
from knc_dask.io.table.columns import find_columns
from knc_dask.io.table.encode import encode_features
from knc_dask.model.errors import UserError
from knc_dask.model.model import Model
from knc_dask.model.settings import Rule, ScoreSettings
from knc_dask.pipeline.scorers import load_scorer

if TYPE_CHECKING:
    from knc_dask.search.scorer import Scorer

MAX_PROBA_CLASSES = 2000  # each is a column
_PROBA_CELLS = 2**22  # held at a time


@dataclass(frozen=True)
class Recipe:
    """What every task of one run needs to know."""

    model_url: str
    version: str
    rule: Rule
    features: list[str]  # the input's columns, in feature order
    kept: list[str]  # the input's columns that lead the output
    proba: bool
    missing: str
    schema: pa.Schema  # of the output
    sink: Sink
    work_url: str
    n_threads: int  # per task


@dataclass
class Tally:
    """Counts over scored rows."""

    by_code: np.ndarray  # (n_classes,) int64: the rows predicted as each
    rows: int = 0
    filled: int = 0  # missing values
    unseen: int = 0  # category values
    outside: int = 0  # rows at a distance above zero


@dataclass(frozen=True)
class Scored:
    """A finished piece."""

    part: Part
    tally: Tally
    resumed: bool = False  # an earlier run did the work


def plan_output(
    source: Source, model: Model, options: ScoreSettings
) -> tuple[list[str], pa.Schema]:
    """The input columns to carry over, and the output's schema.

    A carried column whose name one of ours has, in any case, gets `input_` in front.
    """
    if options.proba and len(model.classes) > MAX_PROBA_CLASSES:
        raise UserError(
            f"The model has {len(model.classes):,} classes, and --proba writes a column for at "
            f"most {MAX_PROBA_CLASSES:,}. Use the confidence column, or predict_proba in Python."
        )
    own = {
        "prediction": model.classes.type,
        "confidence": pa.float64(),
        "distance": pa.float64(),
        "clique": pa.int32(),
        "n_missing": pa.int32(),
        VERSION_COLUMN: pa.dictionary(pa.int32(), pa.string()),
    }
    taken = set(own)
    for label in model.classes.to_pylist() if options.proba else ():
        own[claim_name(f"proba_{label}", taken, suffix="_")] = pa.float64()
    asked, id_names = find_columns(source, options.keep), {n.lower() for n in model.schema.ids}
    ids = [name for name in source.schema.names if name.lower() in id_names and name not in asked]
    kept = list(dict.fromkeys([*ids, *asked]))
    carried = {
        claim_name(name, taken, prefix="input_"): source.schema.field(name).type for name in kept
    }
    return kept, pa.schema({**carried, **own})


def claim_name(name: str, taken: set[str], prefix: str = "", suffix: str = "") -> str:
    """`name`, extended until it is not in `taken`, and then added there in lower case."""
    while name.lower() in taken:  # Delta, SQL engines and some disks ignore case
        name = prefix + name + suffix
    taken.add(name.lower())
    return name


def score_piece(piece: Piece, index: int, recipe: Recipe) -> Scored:
    """Stage a piece's predictions, unless an earlier run or attempt has.

    Each attempt writes a file of its own, and a checkpoint then names it, so a part that was cut
    short is never used. Memory is that of one batch.
    """
    checkpoint = f"{recipe.work_url}/{index}.npz"
    if (done := load_checkpoint(checkpoint, Scored)) and _size(done.part.url) == done.part.n_bytes:
        return Scored(done.part, done.tally, resumed=True)
    model, scorer = load_scorer(recipe.model_url, recipe.version, recipe.rule)
    url = f"{recipe.work_url}/{index}-{uuid.uuid4().hex}"
    tally = Tally(np.zeros(len(model.classes), np.int64))
    with_nulls: set[str] = set()

    def tables() -> Iterator[pa.Table]:
        for batch in piece.batches(list(dict.fromkeys([*recipe.features, *recipe.kept]))):
            for table in _score_batch(batch, model, scorer, recipe, tally):
                with_nulls.update(name for name in table.column_names if table[name].null_count)
                yield table

    with open_file(url, "wb") as file:
        recipe.sink.write_part(file, recipe.schema, tables())
    scored = Scored(Part(url, tally.rows, _size(url) or 0, tuple(sorted(with_nulls))), tally)
    save_checkpoint(checkpoint, scored)
    return scored


def _score_batch(
    batch: Batch, model: Model, scorer: "Scorer", recipe: Recipe, tally: Tally
) -> Iterator[pa.Table]:
    encoded = encode_features(batch, recipe.features, model.schema, recipe.missing)
    blank = encoded.n_missing > 0 if recipe.missing == "skip" else encoded.unusable
    tally.unseen += encoded.n_unseen
    step = _PROBA_CELLS // len(model.classes) if recipe.proba else max(len(blank), 1)
    for start in range(0, len(blank), step):
        rows = slice(start, start + step)
        scores = scorer.score(encoded.X[rows], recipe.proba, recipe.n_threads)
        n_missing = encoded.n_missing[rows]
        nulls = blank[rows] if blank[rows].any() else None
        used = slice(None) if nulls is None else ~nulls
        tally.rows += len(n_missing)
        tally.filled += int(n_missing[used].sum())
        tally.outside += int(np.count_nonzero(scores.distance[used]))
        tally.by_code += np.bincount(scores.codes[used], minlength=len(model.classes))
        columns = [
            *(batch.table[name].slice(start, step) for name in recipe.kept),
            _labels(model.classes, _wrap(scores.codes, nulls)),
            *(_wrap(x, nulls) for x in (scores.confidence, scores.distance, scores.clique)),
            _wrap(n_missing),
            _labels(_wrap_text(recipe.version), _wrap(np.zeros(len(n_missing), np.int32))),
            *(_wrap(x, nulls) for x in (() if scores.proba is None else scores.proba.T)),
        ]
        yield pa.Table.from_arrays(columns, recipe.schema.names)


def _wrap(values: np.ndarray, nulls: np.ndarray | None = None) -> pa.Array:
    """As `pa.array`, which would import pandas and add a fifth to a short run."""
    valid = None if nulls is None else pa.py_buffer(np.packbits(~nulls, bitorder="little"))
    buffers = [valid, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def _wrap_text(text: str) -> pa.Array:
    data = pa.py_buffer(text.encode())
    return pa.StringArray.from_buffers(1, pa.py_buffer(np.array([0, data.size], np.int32)), data)


def _labels(classes: pa.Array, codes: pa.Array) -> pa.Array:
    """Text stays as codes, which is also how Parquet stores it."""
    if classes.type in (pa.string(), pa.large_string()):
        return pa.DictionaryArray.from_arrays(codes, classes, safe=False)
    return classes.take(codes)


def _size(url: str) -> int | None:
    fs, path = locate(url)
    return fs.size(path) if fs.exists(path) else None
