"""Regrouping rows across the workers: through memory when they fit, through files when not.

Each sender task cuts its rows into groups, one for each part, and a part is the groups sent to
it. No task holds more than its own input, or one part.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import getitem
from typing import Any

import numpy as np

from knc_dask.io.scratch import StoredRows, write_groups
from knc_dask.io.table.encode import fill_missing
from knc_dask.model.rows import Rows
from knc_dask.pipeline.runner import Future, Runner

FILE_BYTES = 32 * 2**20

Routed = Iterable[tuple[Rows, np.ndarray]]  # blocks of rows, with each row's part; -1 drops it
Arrange = Callable[[Rows], Rows]  # makes a part's rows ready for use


@dataclass(frozen=True, eq=False)
class Manifest:
    """The groups in a scratch folder, and the part that each belongs to."""

    parts: np.ndarray
    groups: np.ndarray


@dataclass(frozen=True, eq=False)
class _StoredPart:
    stored: StoredRows
    arrange: Arrange


@dataclass(frozen=True, eq=False)
class Parts:
    """Bounded sets of rows that stay with the workers. Tasks go to them."""

    runner: Runner
    handles: Sequence[Future | _StoredPart]
    sizes: np.ndarray  # rows in each
    fills: Future | None = None  # for missing values, where the parts still have them

    def __len__(self) -> int:
        return len(self.handles)

    def submit(
        self, which: int | Sequence[int], function: Callable[..., Any], *args: Any
    ) -> Future:
        """Run `function(rows, *args)` on one part, or on several joined in the order given."""
        handles = [self.handles[i] for i in np.atleast_1d(which)]
        return self.runner.submit(_run_on_rows, handles, self.fills, function, *args)

    @staticmethod
    def in_memory(
        runner: Runner, senders: Sequence[Future], n_parts: int, arrange: Arrange, stage: str
    ) -> "Parts":
        """From tasks that ran `send` without a folder."""
        inboxes: list[list[Future]] = [[] for _ in range(n_parts)]
        sizes = np.zeros(n_parts, np.int64)
        listings = runner.gather([runner.submit(_list_groups, task) for task in senders], stage)
        for sender, listing in zip(senders, listings, strict=True):
            for part, size in listing.items():
                inboxes[part].append(runner.submit(getitem, sender, part))
                sizes[part] += size
        handles = [runner.submit(_assemble, inbox, arrange) for inbox in inboxes]
        return Parts(runner, handles, sizes)

    @staticmethod
    def in_files(
        runner: Runner, manifest: Manifest, stored: Callable[..., StoredRows], arrange: Arrange
    ) -> "Parts":
        """From what `send` wrote. `stored` makes a `StoredRows` of some of the groups."""
        order = np.argsort(manifest.parts, kind="stable")
        groups = np.split(manifest.groups[order], np.cumsum(np.bincount(manifest.parts))[:-1])
        handles = [_StoredPart(stored(own), arrange) for own in groups]
        return Parts(runner, handles, np.array([own[:, -1].sum() for own in groups]))


def send(routed: Routed, sender: int, folder: str | None) -> dict[int, list[Rows]] | Manifest:
    """The sender's side: its groups by part or, given a folder, where it wrote them."""
    outboxes = _group(routed, FILE_BYTES if folder else np.inf)
    if folder is None:
        return next(outboxes, {})
    written = []
    for number, outbox in enumerate(outboxes):
        groups = [Rows.concat(blocks) for blocks in outbox.values()]
        written.append(Manifest(np.array([*outbox]), write_groups(folder, sender, number, groups)))
    return join_manifests(written)


def join_manifests(manifests: Sequence[Manifest]) -> Manifest:
    return Manifest(
        np.concatenate([np.zeros(0, np.int64), *(manifest.parts for manifest in manifests)]),
        np.concatenate([np.zeros((0, 4), np.int64), *(manifest.groups for manifest in manifests)]),
    )


def _group(routed: Routed, most_bytes: float) -> Iterator[dict[int, list[Rows]]]:
    outbox: dict[int, list[Rows]] = {}
    n_bytes = 0
    for rows, parts in routed:
        order = np.argsort(parts, kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(parts[order])) + 1):
            if len(own) and parts[own[0]] >= 0:
                # Rows that are already together, as in a table partitioned by label, stay put.
                together = own[-1] - own[0] == len(own) - 1
                group = rows.take(slice(own[0], own[-1] + 1) if together else own)
                outbox.setdefault(int(parts[own[0]]), []).append(group)
                n_bytes += group.nbytes
        if n_bytes >= most_bytes:
            yield outbox
            outbox, n_bytes = {}, 0
    if outbox:
        yield outbox


def _list_groups(outbox: dict[int, list[Rows]]) -> dict[int, int]:
    return {part: sum(map(len, blocks)) for part, blocks in outbox.items()}


def _assemble(inbox: list[list[Rows]], arrange: Arrange) -> Rows:
    return arrange(Rows.concat([rows for blocks in inbox for rows in blocks]))


def _run_on_rows(
    handles: list[Rows | _StoredPart],
    fills: np.ndarray | None,
    function: Callable[..., Any],
    *args: Any,
) -> Any:
    parts = [
        part if isinstance(part, Rows) else part.arrange(Rows.concat(part.stored.load()))
        for part in handles
    ]
    rows = Rows.concat(parts)
    del parts
    return function(replace(rows, X=fill_missing(rows.X, fills)), *args)
