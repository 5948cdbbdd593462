"""A run's own folder for checkpoints and scratch files, which outlives a crash."""

import hashlib
import os
import re
import time
import uuid
from itertools import chain
from types import TracebackType
from typing import Any, TypeVar

from knc_dask.io.checkpoint import load_checkpoint, save_checkpoint
from knc_dask.io.folders import absent_folders, names_in, remove, remove_if_empty, writable
from knc_dask.io.lease import Lease, leased_names
from knc_dask.io.storage import Url, absolute_url, is_local, locate
from knc_dask.model.errors import UserError
from knc_dask.model.version import VERSION

T = TypeVar("T")

WORK_PREFIX = "_work-"
ABANDONED_SECONDS = 24 * 3600

_NAME = re.compile(WORK_PREFIX + r"[0-9a-f]{16}-\d+-[0-9a-f]{8}")  # job, time created, random


class Workspace:
    """A folder inside `url` that this run alone holds, as a context manager.

    `fingerprint` stands for everything that the folder's content depends on. The folder is
    removed on success and on `UserError`. After any other end, a kill included, the next run with
    that fingerprint adopts it. Folders that no run holds are removed when a run succeeds, and
    when one starts if they are over a day old.
    """

    url: str  # the folder, once entered
    resumed: bool  # whether an earlier run began it

    def __init__(self, url: Url, fingerprint: str) -> None:
        self._home = absolute_url(url)
        self._job = hashlib.sha256(f"{VERSION} {fingerprint}".encode()).hexdigest()[:16]

    def __enter__(self) -> "Workspace":
        self._new_folders = absent_folders(self._home)
        earlier = [name for name in self._folders() if name.startswith(WORK_PREFIX + self._job)]
        with writable(self._home):
            # Even a new name can be lost, to a rival that has just seen its lease file.
            for name in chain(earlier, iter(self._new_name, None)):
                self._lease = Lease(self._home, name)
                if self._lease.acquire():
                    break
        self._name, self.url, self.resumed = name, f"{self._home}/{name}", name in earlier
        if is_local(locate(self.url)[0]):
            os.makedirs(self.url, exist_ok=True)
        self._remove_unheld(created_before=time.time() - ABANDONED_SECONDS)
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if error is None or isinstance(error, UserError):
                remove(self.url)
            if error is None:
                self._remove_unheld(created_before=time.time())
        finally:
            self._lease.release()
        remove_if_empty(self._new_folders)

    def save(self, name: str, value: Any) -> None:
        """Checkpoint a dataclass, atomically."""
        save_checkpoint(f"{self.url}/{name}.npz", value)

    def load(self, name: str, cls: type[T]) -> T | None:
        """The checkpoint, or None if it is absent or damaged and the work must be done again."""
        return load_checkpoint(f"{self.url}/{name}.npz", cls)

    def _new_name(self) -> str:
        return f"{WORK_PREFIX}{self._job}-{int(time.time())}-{uuid.uuid4().hex[:8]}"

    def _folders(self) -> list[str]:
        return sorted(filter(_NAME.fullmatch, {*names_in(self._home), *leased_names(self._home)}))

    def _remove_unheld(self, created_before: float) -> None:
        for name in self._folders():
            if name == self._name or int(name.split("-")[2]) > created_before:
                continue
            lease = Lease(self._home, name)
            if lease.acquire():
                try:
                    remove(f"{self._home}/{name}")
                finally:
                    lease.release()
