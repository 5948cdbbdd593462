"""What every sink is: parts that workers stage on their own, and a commit that publishes them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import pyarrow as pa

from knc_dask.io.folders import naming
from knc_dask.io.storage import is_local, locate
from knc_dask.model.errors import UserError

VERSION_COLUMN = "model_version"

# Calls a module-level function once per tuple of arguments, on the workers, and waits for all.
RunTasks = Callable[[Callable[..., Any], Sequence[tuple[Any, ...]]], list[Any]]


@dataclass(frozen=True)
class Part:
    """The staged predictions for one piece of the input."""

    url: str
    n_rows: int
    n_bytes: int
    with_nulls: tuple[str, ...]  # columns that have a null


@dataclass(frozen=True)
class Contents:
    """What an output holds. Every commit counts `run` up by one."""

    run: int = 0
    files: dict[str, str] | None = field(default_factory=dict)  # as `Source.files`; None: unknown
    columns: list[str] = field(default_factory=list)  # as `describe_columns` gives them


@dataclass(frozen=True)
class Commit:
    """Staged parts, in input order, and what the output holds once they are published."""

    parts: Sequence[Part]
    schema: pa.Schema  # as readers are to see it
    contents: Contents
    append: bool  # to what is there, instead of replacing it
    version: str  # of the model
    work_url: str  # a folder beside the output for anything else that needs staging


@dataclass(frozen=True)
class Sink(ABC):
    """One output. It pickles. Call `contents` and `commit` from one run at a time."""

    url: str  # absolute
    can_append: ClassVar[bool] = False

    @abstractmethod
    def contents(self) -> Contents | None:
        """What is there now, if anything, after clearing up behind a killed commit.

        Raises `UserError` if a commit would endanger files that are not predictions.
        """

    @abstractmethod
    def write_part(self, file: Any, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        """Stream tables to an open file. A column may be a dictionary of its type in `schema`."""

    @abstractmethod
    def commit(self, commit: Commit, run_tasks: RunTasks) -> None:
        """Publish the parts. A reader sees the old output, the new one or an error."""


def describe_columns(schema: pa.Schema) -> list[str]:
    return [f"{column.name} ({column.type})" for column in schema]


def other_files(url: str, example: str) -> UserError:
    return UserError(
        f"{url} holds other files, such as {example}, and knc never deletes those. "
        "Give a new or empty folder for the output."
    )


def check_not_file(url: str) -> None:
    fs, path = locate(url)
    if fs.isfile(path):
        raise UserError(
            f"{url} is a file, and this output is a folder. Choose another path, or end it in "
            ".csv for a single file."
        )


def move_files(sources: Sequence[str], targets: Sequence[str]) -> None:
    """Rename local files or folders. Objects are copied, and go when their work folder does."""
    fs, _ = locate(targets[0])
    old, new = [locate(url)[1] for url in sources], [locate(url)[1] for url in targets]
    with naming(targets[0]):
        if is_local(fs):
            for source, target in zip(old, new, strict=True):
                fs.mv(source, target)
        else:
            fs.copy(old, new, on_error="raise")
