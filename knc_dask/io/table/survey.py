"""One pass over a piece of a training table, and the profile that all pieces add up to."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from knc_dask.io.sources.base import Batch, Piece
from knc_dask.io.table import cells
from knc_dask.io.table.columns import Roles, check_width, list_names
from knc_dask.io.table.encode import encode_features, stack
from knc_dask.io.table.labels import ClassTally, check_classes, encode_labels, read_examples
from knc_dask.io.table.text import TextSurvey
from knc_dask.learn.moments import DTYPES, Moments
from knc_dask.model.errors import UserError
from knc_dask.model.profile import Profile
from knc_dask.model.schema import Column, Schema


@dataclass
class Survey:
    """What is known about some rows. Its size does not depend on how many they are."""

    n_read: int = 0
    n_left_out: int = 0
    tally: ClassTally | None = None
    moments: dict[str | None, Moments] = field(default_factory=dict)  # None: all but vectors
    vector_cells: dict[str, str] = field(default_factory=dict)  # where each width was seen
    texts: dict[str, TextSurvey] = field(default_factory=dict)

    def add(self, later: "Survey") -> None:
        self.n_read += later.n_read
        self.n_left_out += later.n_left_out
        if later.tally:
            self.tally = ClassTally.pool([self.tally, later.tally]) if self.tally else later.tally
        for name, new in later.moments.items():
            old = self.moments.get(name)
            if name is not None and old and len(old.means) != len(new.means):
                raise cells.wrong_length(later.vector_cells[name], len(new.means), len(old.means))
            self.moments[name] = Moments.pool([old, new]) if old else new
        self.vector_cells = later.vector_cells | self.vector_cells
        for name, text in later.texts.items():
            self.texts.setdefault(name, TextSurvey()).add(text)


def survey_piece(piece: Piece, roles: Roles, complete_in: Schema | None) -> Survey:
    """Survey the rows that can be trained on. With a schema, only those that miss none of it."""
    survey = Survey()
    for batch in piece.batches(roles.columns):
        survey.add(_survey_batch(batch, roles, complete_in))
        if survey.tally:
            check_classes(survey.tally, roles.label, complete=False)
    return survey


def _survey_batch(batch: Batch, roles: Roles, complete_in: Schema | None) -> Survey:
    examples = read_examples(batch, roles.label, roles.weight)
    if complete_in:
        encoded = encode_features(batch, list(roles.candidates), complete_in)
        examples = examples.keep(examples.pick(encoded.n_missing) == 0)
    n_used = np.count_nonzero(np.diff(examples.rows, prepend=-1))
    survey = Survey(len(batch.table), len(batch.table) - int(n_used))
    if not n_used:
        return survey
    survey.tally = ClassTally.of(examples.labels, np.ones(len(examples.rows)), examples.weights)
    all_numbers = set(roles.candidates.values()) == {"number"}
    if all_numbers and (X := cells.read_alike(batch, list(roles.candidates))) is not None:
        survey.moments[None] = Moments.of(examples.pick(X))
        return survey
    scalars = []
    for name, kind in roles.candidates.items():
        if kind == "text":
            survey.texts[name], numbers = TextSurvey.of(batch, name, examples.rows)
            scalars.append(numbers)
        elif kind != "vector":
            scalars.append(examples.pick(cells.read_numbers(batch, name)))
        elif found := cells.vector_width(batch, name):
            width, row = found
            check_width(width)
            survey.vector_cells[name] = cells.locate_cell(batch, name, row)
            survey.moments[name] = Moments.of(examples.pick(cells.read_vectors(batch, name, width)))
    if scalars:
        survey.moments[None] = Moments.of(stack(scalars))
    return survey


def make_profile(surveys: Sequence[Survey], roles: Roles, source_name: str) -> Profile:
    """Decide what each candidate column is, and add up the pieces' surveys, in input order."""
    total = Survey()
    for survey in surveys:
        total.add(survey)
    if total.tally is None:
        raise UserError(
            f"None of the {total.n_read:,} rows of {source_name} can be trained on: each lacks a "
            f"label in {roles.label!r}, has a weight of zero, or is skipped for a missing value."
            if total.n_read
            else f"{source_name} has no rows."
        )
    check_classes(total.tally, roles.label, complete=True)
    columns, groups, unused = _settle_columns(total, roles)
    notes = _describe(columns, roles.ids, unused)
    if not columns:
        raise UserError(f"{source_name} has no column that can be a feature. {' '.join(notes)}")

    moments, n_rows = Moments.join(groups), int(total.tally.counts.sum())
    check_width(len(moments.counts))
    n_missing = sum(
        int((n_rows - group.counts[: 1 if column.kind == "category" else None]).sum())
        for column, group in zip(columns, groups, strict=True)
    )
    if total.n_left_out:
        why = "no label" + (" or zero weight" if roles.weight else "")
        notes.append(f"Rows left out for {why}: {total.n_left_out:,}.")
    none = np.zeros(0, np.int64)
    piece_counts = [
        (encode_labels(s.tally.classes, total.tally.classes), s.tally.counts)
        if s.tally
        else (none, none)
        for s in surveys
    ]
    fractions, exponents = np.frexp(total.tally.weights)
    means, deviations = moments.rounded()
    return Profile(
        schema=Schema(tuple(columns), roles.label, roles.ids),
        classes=total.tally.classes,
        class_counts=total.tally.counts,
        class_weights=np.ldexp(np.round(fractions * 2**32), exponents - 32),
        piece_counts=piece_counts,
        means=means,
        deviations=deviations,
        minima=moments.minima,
        maxima=moments.maxima,
        dtype=DTYPES[max(int(moments.widths.max()), n_missing > 0)],
        n_missing=n_missing,
        notes=tuple(notes),
    )


def _settle_columns(
    total: Survey, roles: Roles
) -> tuple[list[Column], list[Moments], list[tuple[str, str]]]:
    """The feature columns, the moments of each, and the unused columns with the reason."""
    columns, groups, unused, n_scalars = [], [], list(roles.unused), 0
    for name, kind in roles.candidates.items():
        moments, categories = total.moments.get(name), []
        if kind != "vector":
            moments = total.moments[None].take(slice(n_scalars, n_scalars + 1))
            n_scalars += 1
            kind = total.texts[name].verdict(name, roles.asked) if kind == "text" else "number"
        if kind == "category" and (values := total.texts[name].values):
            categories = sorted(values)
            moments = Moments.of_indicators(np.array([values[value] for value in categories]))
        if kind not in ("number", "vector", "category"):
            unused.append((name, kind))
        elif moments is not None and moments.counts.any():
            columns.append(Column(name, kind, len(moments.counts), tuple(categories)))  # type: ignore[arg-type]
            groups.append(moments)
        elif roles.asked:
            raise UserError(f"Column {name!r} holds only empty cells, NaN or infinity.")
        else:
            unused.append((name, "empty"))
    return columns, groups, unused


def _describe(
    columns: Sequence[Column], ids: Sequence[str], unused: Sequence[tuple[str, str]]
) -> list[str]:
    groups = defaultdict(list)
    for column in columns:
        if column.kind == "number":
            groups["Numeric features"].append(column.name)
        else:
            title = "Feature vectors" if column.kind == "vector" else "One-hot encoded"
            groups[title].append(f"{column.name} ({column.width} value{'s' * (column.width > 1)})")
    for name in ids:
        groups["Ids, carried into predictions and not used as features"].append(name)
    for name, reason in unused:
        groups[f"Not used ({reason})"].append(name)
    return [f"{title}: {list_names(names, 24)}." for title, names in groups.items()]
