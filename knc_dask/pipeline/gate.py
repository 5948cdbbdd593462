"""The quality gate: is a new model really worse than the current one, on the same rows?

"Really" means by more than two standard errors, so that noise alone seldom rejects a model.
"""

import math
import shlex
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from knc_dask.io.sources import open_source
from knc_dask.io.sources.base import Piece, Source
from knc_dask.io.table.columns import find_columns, match_columns
from knc_dask.io.table.encode import encode_features
from knc_dask.io.table.labels import encode_labels, read_examples
from knc_dask.model.errors import UserError
from knc_dask.model.model import Model
from knc_dask.model.settings import PublishSettings, TableSettings
from knc_dask.pipeline.evaluate import add_counts
from knc_dask.pipeline.runner import Runner
from knc_dask.search.scorer import Scorer

COLLAPSE = 0.05  # a fall in the current model's own accuracy that casts doubt on the table


@dataclass(frozen=True)
class Accuracy:
    """A share of right answers, and the rows that it was measured on."""

    share: float
    rows: int

    def really_below(self, other: "Accuracy", margin: float) -> bool:
        """For figures from different rows."""
        rows = self.rows + other.rows
        pooled = (self.share * self.rows + other.share * other.rows) / rows
        error = math.sqrt(max(pooled * (1 - pooled), 0) * rows / (self.rows * other.rows))
        return other.share - self.share - margin > 2 * error


@dataclass(frozen=True)
class Comparison:
    """A new model and the current one, row by row."""

    rows: int
    both: int  # rows that both get right
    gained: int  # only the new one
    lost: int  # only the current one

    @property
    def new(self) -> Accuracy:
        return Accuracy((self.both + self.gained) / self.rows, self.rows)

    @property
    def current(self) -> Accuracy:
        return Accuracy((self.both + self.lost) / self.rows, self.rows)

    @property
    def noise(self) -> float:
        """Two standard errors of `gained - lost` between equal models, as in McNemar's test."""
        return 2 * math.sqrt(self.gained + self.lost)


@dataclass(frozen=True)
class Verdict:
    """Whether a new version becomes current. Without a gate, it does."""

    passed: bool = True
    reason: str = ""

    @property
    def status(self) -> str:
        return "promoted" if self.passed else "rejected"

    def lines(self, url: str, version: str | None) -> list[str]:
        if self.passed:
            return [f"It passed the gate. {self.reason}"] if self.reason else []
        return [
            f"The gate rejected it, so the current version stays. {self.reason}",
            f"To use it anyway: knc rollback {shlex.quote(url)} --to {version}",
        ]


def open_validation(
    url: str | None, training_files: Iterable[str], table: TableSettings
) -> Source | None:
    """The table to gate on, if there is one."""
    if url is None:
        return None
    # The row filter and the snapshot pick training rows, and mean nothing for another table.
    source = open_source(url, TableSettings(table.label, table.features, encoding=table.encoding))
    find_columns(source, [str(table.label)])
    if shared := source.files.keys() & training_files:
        raise UserError(
            f"{min(shared)} is in both the training and the validation table. "
            "Validate on rows that no version is trained on."
        )
    return source


def validate(
    new: Model,
    current: Model,
    validation: Source,
    table: TableSettings,
    publish: PublishSettings,
    runner: Runner,
) -> Verdict:
    """Gate on a table that the user has set aside."""
    found = compare(new, current, validation, str(table.label), runner)
    if not found.rows:
        raise UserError(f"The validation table {validation.name} has no row with a label.")
    if not (found.new.share or found.current.share):  # they would tie, and any model pass
        raise UserError(
            f"Neither version gets any row of the validation table {validation.name} right. "
            f"Check that {table.label!r} holds labels such as {new.classes[0].as_py()!r}."
        )
    return judge(found, None, False, publish.max_drop / 100)


def compare(new: Model, current: Model, source: Source, label: str, runner: Runner) -> Comparison:
    """Score every labelled row by both models, each by its own rule and with its own fills."""
    (label,) = find_columns(source, [label])
    shared = runner.share(
        [(model, match_columns(source, model.schema)) for model in (new, current)]
    )
    tasks = [runner.submit(_compare_piece, piece, shared, label) for piece in source.pieces]
    total = runner.reduce(add_counts, tasks)
    runner.wait(tasks, "Gate")
    counts = total.result()
    return Comparison(counts.total(), counts[3], counts[2], counts[1])


def judge(found: Comparison, usual: Accuracy | None, seen: bool, max_drop: float) -> Verdict:
    """Whether the new model may replace the current one, and why.

    `usual` is what the current model scored on unseen rows when it was fitted. `seen` says that it
    may have been trained on these rows. `max_drop` is a share.
    """
    if not found.rows:
        return Verdict(True, "There were no rows to compare on.")
    figures = (
        f"On the same {found.rows:,} rows, its accuracy is {found.new.share:.2%} and the current "
        f"version's {found.current.share:.2%}"
    )
    dropped = found.lost - found.gained - max_drop * found.rows > found.noise
    if seen:
        # Having seen the rows flatters a model, so its earlier, honest figure must agree.
        figures += ", which may have been trained on them"
        if usual:
            figures += f" and scored {usual.share:.2%} on unseen rows"
            dropped = dropped and found.new.really_below(usual, max_drop)
    if dropped:
        return Verdict(False, f"{figures}: a real drop.")
    # Scrambled labels make both models look equally bad, which a comparison alone would let pass.
    improved = found.gained - found.lost > found.noise
    if usual and not improved and found.current.really_below(usual, max(COLLAPSE, max_drop)):
        return Verdict(
            False,
            f"{figures}. Both are far below the {usual.share:.2%} that the current version "
            "scored when it was fitted, so the table may be damaged.",
        )
    return Verdict(True, f"{figures}: no real drop{' beyond the limit' if max_drop else ''}.")


def usual_accuracy(model: Model) -> Accuracy | None:
    """The accuracy on held-out rows of the fit that made a model, or that it was updated from."""
    figures = model.provenance.get("figures", {})
    if figures.get("held_out_accuracy") is None:
        inherited = model.provenance.get("usual")
        return inherited and Accuracy(**inherited)
    return Accuracy(figures["held_out_accuracy"], figures["held_out_rows"])


def _compare_piece(piece: Piece, models: list[tuple[Model, list[str]]], label: str) -> Counter[int]:
    """Rows by outcome, in binary: the high bit is the first model being right."""
    scorers = [Scorer.for_model(model) for model, _ in models]
    columns = [name for _, names in models for name in names]
    counts = np.zeros(4, np.int64)
    for batch in piece.batches(list(dict.fromkeys([*columns, label]))):
        examples = read_examples(batch, label, None)
        outcomes = np.zeros(len(examples.rows), np.int64)
        for (model, names), scorer in zip(models, scorers, strict=True):
            X = examples.pick(encode_features(batch, names, model.schema).X)
            right = scorer.predict(X) == encode_labels(examples.labels, model.classes)
            outcomes = 2 * outcomes + right
        counts += np.bincount(outcomes, minlength=4)
    return Counter(dict(enumerate(counts.tolist())))
