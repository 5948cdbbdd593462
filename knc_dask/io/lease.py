"""Holding a name in a folder against other processes, on any file system.

A claimant writes a file of its own and then looks for others, giving way if one is live. Of two
claimants at least one sees the other, so no atomic create is needed, only listings that show
finished writes.
"""

import json
import random
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from knc_dask.io.folders import names_in, read_file, remove, write_file
from knc_dask.model.errors import UserError

LEASE_PREFIX = "_lease."
RENEW_SECONDS = 15
EXPIRE_SECONDS = 120  # for a holder on another machine, whose process we cannot look up
WAIT_SECONDS = 900


class Lease:
    """The sole right to `name` in `folder`, until it is released or its process dies."""

    def __init__(self, folder: str, name: str) -> None:
        self._folder = folder
        self._prefix = f"{LEASE_PREFIX}{name}."
        self._file = self._prefix + uuid.uuid4().hex[:12]
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def acquire(self) -> bool:
        """Try once, without waiting. Two that try at the same moment may both fail."""
        try:
            self._renew()
        except FileNotFoundError:  # the last run to leave removed the folder as we were writing
            self._renew()
        for file in names_in(self._folder):
            if file.startswith(self._prefix) and file != self._file:
                if _is_live(f"{self._folder}/{file}"):
                    remove(f"{self._folder}/{self._file}")
                    return False
                remove(f"{self._folder}/{file}")
        self._renewer.start()
        return True

    def release(self) -> None:
        self._released.set()
        self._renewer.join()
        remove(f"{self._folder}/{self._file}")

    def _renew(self) -> None:
        process = psutil.Process()
        holder = {
            "host": socket.gethostname(),
            "pid": process.pid,
            "started": _start_time(process),
            "renewed": time.time(),
        }
        write_file(f"{self._folder}/{self._file}", json.dumps(holder).encode())

    def _keep_renewing(self) -> None:
        while not self._released.wait(RENEW_SECONDS):
            with suppress(Exception):  # storage is away; the next renewal is still in time
                self._renew()


@contextmanager
def holding(folder: str, name: str) -> Iterator[None]:
    """Wait for a lease, and hold it during a `with` block."""
    lease, deadline = Lease(folder, name), time.monotonic() + WAIT_SECONDS
    while not lease.acquire():
        if time.monotonic() > deadline:
            raise UserError(
                f"Another run has held {name} in {folder} for over {WAIT_SECONDS // 60} minutes. "
                "Let it finish or stop it, and try again."
            )
        time.sleep(random.uniform(0.05, 0.5))  # unequal waits, so that rivals stop colliding
    try:
        yield
    finally:
        lease.release()


def leased_names(folder: str) -> list[str]:
    """The names that have a lease file in the folder, live or not."""
    files = [file for file in names_in(folder) if file.startswith(LEASE_PREFIX)]
    return [file.removeprefix(LEASE_PREFIX).rpartition(".")[0] for file in files]


def _is_live(url: str) -> bool:
    data = read_file(url)
    if not data:
        return False
    holder = json.loads(data)
    if holder["host"] != socket.gethostname():
        return time.time() - holder["renewed"] < EXPIRE_SECONDS
    try:
        process = psutil.Process(holder["pid"])
        is_same = abs(_start_time(process) - holder["started"]) < 2  # process ids are reused
        return is_same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _start_time(process: psutil.Process) -> float:
    """Seconds after boot, which setting the clock does not change."""
    return process.create_time() - psutil.boot_time()
