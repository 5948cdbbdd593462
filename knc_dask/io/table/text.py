"""Finding out what a text column holds: numbers, categories, dates or free text."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc

from knc_dask.io.sources.base import Batch
from knc_dask.io.table.cells import locate_cell, parse_numbers, read_text, stray_word, to_mask
from knc_dask.model.errors import UserError

FEW_CATEGORIES = 100
MAX_CATEGORIES = 2_000  # of a column that the user asked for
_SENTENCE_CHARS = 32

_DATE = r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4})([T ]\d\d?:\d\d.*)?$"
# Also what people mean as a number but we do not guess at: 1,234.5 or 12% or $5.
_AMOUNT = r"(?i)^[-+−($€£ ]*\.?\d[\d.,' \x{a0}\x{202f}]*(e[+-]?\d+)? ?[%€)]?$"  # noqa: RUF001


@dataclass
class TextSurvey:
    """Running counts for one column. Memory is bounded by `MAX_CATEGORIES`."""

    values: Counter[str] | None = field(default_factory=Counter)  # None once there are too many
    n_filled: int = 0  # cells with a number or a word, so not "NA"
    n_amounts: int = 0
    n_dates: int = 0
    first_word: tuple[str, str] | None = None  # its cell, and the word

    @staticmethod
    def of(batch: Batch, name: str, rows: np.ndarray) -> tuple["TextSurvey", np.ndarray]:
        """The survey of those rows, and their values as numbers."""
        text = read_text(batch.table[name]).take(rows)
        distinct = pc.unique(text)
        positions = pc.index_in(text, distinct).to_numpy()
        counts = np.bincount(positions)
        numbers, is_word = parse_numbers(distinct)
        survey = TextSurvey(
            None,
            int(counts[is_word | ~np.isnan(numbers)].sum()),
            int(counts[to_mask(pc.match_substring_regex(distinct, _AMOUNT))].sum()),
            int(counts[to_mask(pc.match_substring_regex(distinct, _DATE))].sum()),
        )
        if len(distinct) - distinct.null_count <= MAX_CATEGORIES:
            pairs = zip(distinct.to_pylist(), counts.tolist(), strict=True)
            survey.values = Counter({value: count for value, count in pairs if value is not None})
        if is_word.any():
            at = int(is_word[positions].argmax())
            survey.first_word = locate_cell(batch, name, rows[at]), text[at].as_py()
        return survey, numbers[positions]

    def add(self, later: "TextSurvey") -> None:
        both = None if self.values is None or later.values is None else self.values + later.values
        self.values = both if both is not None and len(both) <= MAX_CATEGORIES else None
        self.n_filled += later.n_filled
        self.n_amounts += later.n_amounts
        self.n_dates += later.n_dates
        self.first_word = self.first_word or later.first_word

    def verdict(self, name: str, asked: bool) -> str:
        """Either "number" or "category", or why the column is not a feature."""
        if self.first_word is None:
            return "number"
        is_dates = 2 * self.n_dates > self.n_filled
        if 2 * self.n_amounts > self.n_filled and not is_dates:
            raise stray_word(*self.first_word)
        if asked and self.values is None:
            raise UserError(
                f"Column {name!r} has more than {MAX_CATEGORIES:,} distinct texts, too many to "
                "one-hot encode. Leave it out, or turn it into numbers first."
            )
        if asked:
            return "category"
        if is_dates:
            return "dates"
        if self.values is None or len(self.values) > FEW_CATEGORIES:
            return "free text"
        seldom_repeats = len(self.values) > max(10, self.values.total() / 2)
        is_prose = np.mean([len(v) * (v.count(" ") > 2) for v in self.values]) > _SENTENCE_CHARS
        return "free text" if seldom_repeats or is_prose else "category"
