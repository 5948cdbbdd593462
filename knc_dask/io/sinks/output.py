"""One run's dealings with its output: what it may do there, where it stages, and its commit."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import pyarrow as pa

from knc_dask.io.folders import absent_folders, remove_if_empty, writable
from knc_dask.io.lease import holding
from knc_dask.io.sinks import open_sink
from knc_dask.io.sinks.base import Commit, Contents, Part, RunTasks, describe_columns
from knc_dask.io.sources.base import Source
from knc_dask.io.sources.formats import CATALOG_SCHEME, find_table
from knc_dask.io.storage import is_local, locate, overlaps
from knc_dask.io.workspace import Workspace
from knc_dask.model.errors import UserError
from knc_dask.model.settings import ScoreSettings


class Output:
    """A context manager that checks the output on entering, and tidies up on leaving.

    Parts are staged in `.NAME.knc` beside the output, on the same file system and out of the way
    of anything that reads the output. Runs take turns there to look at the output or change it.
    """

    def __init__(self, url: str, source: Source, model_url: str, options: ScoreSettings) -> None:
        self.sink = open_sink(url)
        self.scored_files: dict[str, str] = {}  # that an incremental run is to leave out
        self.notes: list[str] = []
        self._source, self._options = source, options
        self._held = ExitStack()
        inputs = [n for n in (source.name, *source.files) if not n.startswith(CATALOG_SCHEME)]
        if any(overlaps(url, name) for name in inputs):
            raise UserError(f"The output, {url}, overlaps the input. Choose another place.")
        if overlaps(url, model_url):
            raise UserError(f"The output, {url}, overlaps the model. Choose another place.")
        if options.incremental and not self.sink.can_append:
            raise UserError(f"Rows cannot be added to {url}. Score to Parquet or Delta instead.")
        parent, _, name = url.rpartition("/")
        if parent.endswith(":/") or not name:
            raise UserError(f"Parts are staged beside the output, so give a folder inside {url}.")
        self._home = f"{parent}/.{name}.knc"

    def __enter__(self) -> "Output":
        with ExitStack() as held:
            if is_local(locate(self._home)[0]):
                held.callback(remove_if_empty, [self._home, *absent_folders(self._home)])
            with writable(self._home), holding(self._home, "output"):
                self._before = self._look()
            if self._options.incremental and self._before:
                self.scored_files = self._check_files(self._before.files)
            self._held = held.pop_all()
        return self

    def __exit__(self, *exc_info: Any) -> None:
        self._held.__exit__(*exc_info)

    def stage(self, schema: pa.Schema, fingerprint: str) -> str:
        """The folder for parts of this schema, with those of an interrupted run of the same job."""
        self._schema, columns = schema, describe_columns(schema)
        if self._options.incremental and self._before and self._before.columns != columns:
            raise UserError(
                f"{self.sink.url} has the columns {', '.join(self._before.columns)}, and this run "
                f"would add rows with {', '.join(columns)}. Use --overwrite, or another output."
            )
        self._work_url = self._held.enter_context(Workspace(self._home, fingerprint)).url
        return self._work_url

    def commit(
        self, parts: Sequence[Part], files: dict[str, str], version: str, run_tasks: RunTasks
    ) -> None:
        """Publish the predictions for these input files."""
        all_files, columns = self.scored_files | files, describe_columns(self._schema)
        with holding(self._home, "output"):
            now = self._look()  # again, as the scoring may have taken hours
            append = self._options.incremental and now is not None
            if self._options.incremental and now != self._before:
                if now and now.files == all_files:
                    return  # done by a rival run, or by an attempt that only seemed to fail
                raise UserError(f"Another run changed {self.sink.url} meanwhile. Run this again.")
            contents = Contents(now.run + 1 if now else 1, all_files, columns)
            commit = Commit(parts, self._schema, contents, append, version, self._work_url)
            self.sink.commit(commit, run_tasks)

    def _look(self) -> Contents | None:
        contents = self.sink.contents()
        if contents and not (self._options.overwrite or self._options.incremental):
            raise UserError(
                f"{self.sink.url} already exists. Give --overwrite to replace it, or choose "
                "another place."
            )
        return contents

    def _check_files(self, scored: dict[str, str] | None) -> dict[str, str]:
        """Refuse to add rows where some would be out of date, or there twice."""
        url, present = self.sink.url, self._source.files
        remedy = "Score everything again with --overwrite."
        if scored is None:
            raise UserError(f"{url} has no record of the files that were scored into it. {remedy}")
        for name, token in scored.items():
            if present.get(name, token) != token:
                raise UserError(f"{name} has changed since it was scored into {url}. {remedy}")
        gone = sorted(scored.keys() - present.keys())
        if gone and present.keys() - scored.keys():
            if find_table(self._source.name).format.snapshots:
                raise UserError(
                    f"{self._source.name} no longer uses {gone[0]}, which was scored into {url}, "
                    f"so its new files may hold the same rows. {remedy}"
                )
            self.notes.append(
                f"{len(gone):,} file(s) scored earlier are gone, such as {gone[0]}. Their "
                "predictions stay, so rows that moved to a new file are now there twice."
            )
        return scored
