"""What each column is for, as far as its name and type tell."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches

import pyarrow as pa

from knc_dask.io.sources.base import Source
from knc_dask.io.sources.names import is_id_name
from knc_dask.model.errors import UserError
from knc_dask.model.schema import Schema
from knc_dask.model.settings import MAX_FEATURES, TableSettings


@dataclass(frozen=True)
class Roles:
    """A training table's columns, before their values have been seen."""

    label: str
    weight: str | None
    candidates: dict[str, str]  # possible features in order, each with its `kind_of`
    asked: bool  # the user named the candidates, so none may be dropped
    ids: tuple[str, ...] = ()
    unused: tuple[tuple[str, str], ...] = ()  # column, reason

    @property
    def columns(self) -> list[str]:
        return [*self.candidates, self.label, *([self.weight] if self.weight else [])]


def kind_of(type_: pa.DataType) -> str:
    """One of number, vector, text (booleans too), date and other."""
    types = pa.types
    if types.is_dictionary(type_):
        return kind_of(type_.value_type)
    if isinstance(type_, pa.BaseExtensionType):
        return kind_of(type_.storage_type)
    if types.is_integer(type_) or types.is_floating(type_) or types.is_decimal(type_):
        return "number"
    if is_list(type_):
        return "vector" if kind_of(type_.value_type) == "number" else "other"
    if type_ in (pa.string(), pa.large_string(), pa.string_view(), pa.bool_(), pa.null()):
        return "text"
    return "date" if types.is_temporal(type_) else "other"


def is_list(type_: pa.DataType) -> bool:
    return isinstance(type_, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def find_columns(source: Source, names: Sequence[str], hint: str = "") -> list[str]:
    """The source's spelling of each name: exact, or else unique but for case and outer spaces."""
    present = source.schema.names
    found = []
    for name in names:
        matches = [name] * len(source.schema.get_all_field_indices(name))
        matches = matches or [c for c in present if c.strip().lower() == name.strip().lower()]
        if len(matches) > 1:
            raise UserError(f"{source.name} has {len(matches)} columns named {name!r}; rename one.")
        if not matches:
            guess = "".join(
                f"Did you mean {c!r}? " for c in get_close_matches(name, present, 1, 0.7)
            )
            hint = hint or f"{guess}Its columns are {list_names(present)}."
            raise UserError(f"Column {name!r} is missing from {source.name}. {hint}")
        found.append(matches[0])
    return found


def assign_roles(source: Source, table: TableSettings) -> Roles:
    """Find the label, and set aside the columns that cannot be features."""
    if table.label is None:
        raise UserError("Name the label column.")
    (label,) = find_columns(source, [table.label])
    weight = find_columns(source, [table.weight])[0] if table.weight else None
    asked = find_columns(source, table.features)
    if label in asked:
        raise UserError(f"Column {label!r} is the label, so it cannot also be a feature.")
    excluded, id_names = set(find_columns(source, table.exclude)), _id_columns(source)
    wanted = set(asked)

    candidates, ids, unused = {}, [], []
    for name in asked or find_columns(source, source.schema.names):
        type_ = source.schema.field(name).type
        kind = kind_of(type_)
        if name in (label, weight) or name in id_names - wanted:
            continue
        if name in excluded:
            unused.append((name, "excluded"))
        elif asked and kind == "other":
            raise UserError(f"Column {name!r} has type {type_}, which cannot be a feature.")
        elif not asked and kind in ("date", "other"):
            unused.append((name, "dates" if kind == "date" else f"type {type_}"))
        else:
            candidates[name] = kind
    ids = [name for name in source.schema.names if name in id_names - wanted - {label, weight}]
    check_width(len(candidates))
    return Roles(label, weight, candidates, bool(asked), tuple(ids), tuple(unused))


def check_width(n_features: int) -> None:
    if n_features > MAX_FEATURES:
        raise UserError(
            f"The rows have {n_features:,} features; the limit is {MAX_FEATURES:,}. "
            "Choose fewer, or reduce their dimension first."
        )


def match_columns(source: Source, schema: Schema) -> list[str]:
    """The source's columns that hold a model's features, in feature order."""
    if schema.named:
        names = [column.name for column in schema.columns]
        return find_columns(source, names, f"The model needs {list_names(names)}; see knc inspect.")

    # A model of a bare array has no names: take x0, x1, ..., or one vector, or the numbers.
    numbered = [f"x{j}" for j in range(schema.n_features)]
    if set(numbered) <= set(source.schema.names):
        return numbered
    others = _id_columns(source) | {schema.label}
    kinds = {f.name: kind_of(f.type) for f in source.schema if f.name not in others}
    for kind, count in (("vector", 1), ("number", schema.n_features)):
        names = [name for name in kinds if kinds[name] == kind]
        if len(names) == count:
            return names
    raise UserError(
        f"The model was fitted on an array of {schema.n_features} unnamed features. {source.name} "
        f"needs one vector column, exactly that many numeric ones, or {list_names(numbered)}."
    )


def list_names(names: Sequence[str], most: int = 12) -> str:
    """Names for a message, with the middle of a long list left out."""
    if len(names) <= most:
        return ", ".join(names)
    return f"{', '.join(names[: most - 1])}, ..., {names[-1]} ({len(names):,} in all)"


def _id_columns(source: Source) -> set[str]:
    index = (source.schema.pandas_metadata or {}).get("index_columns", [])
    return {
        field.name
        for field in source.schema
        if field.name in index or (is_id_name(field.name) and not is_list(field.type))
    }
