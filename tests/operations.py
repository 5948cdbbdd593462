"""Small tables, quick fits and real processes, for the tests of unattended operation."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa

from knc_dask.model.settings import ClusterSettings, FitSettings, PublishSettings, TableSettings
from knc_dask.pipeline.reduce import reduce_table
from knc_dask.pipeline.runner import no_progress
from tests.pipeline.scoring import write_table

BIN = Path(sys.executable).parent
PATIENCE = 300  # seconds; only a failing test waits this long
QUICK = {"budget": 12, "scale": "none", "rule": "nearest"}
QUICK_FLAGS = [f"--{name}={value}" for name, value in QUICK.items()]


def blobs(n=900, seed=0, labels=("a", "b", "c")):
    """Three classes that barely overlap."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(3, size=n)
    X = 4 * np.eye(3)[codes] + rng.normal(size=(n, 3))
    return pa.table({"x": X[:, 0], "y": X[:, 1], "z": X[:, 2], "label": np.array(labels)[codes]})


def write_blobs(url, *args, **kwargs):
    return write_table(blobs(*args, **kwargs), url)


def reduce(data, model, cluster=None, progress=no_progress, fit=(), **publish):
    settings, cluster = FitSettings(**QUICK | dict(fit)), cluster or ClusterSettings()
    args = TableSettings("label"), settings, cluster, PublishSettings(**publish), progress
    return reduce_table(str(data), str(model), *args)


def assert_same_cliques(model, other):
    for name in ("centers", "radii", "counts", "codes"):
        np.testing.assert_array_equal(getattr(model.cliques, name), getattr(other.cliques, name))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.2)
    return value


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


class Process(subprocess.Popen):
    """A command in a process group and a working folder of its own, which holds its log."""

    def __init__(self, folder, *command, **env):
        Path(folder).mkdir(parents=True, exist_ok=True)
        self._log = Path(folder) / "log"
        with self._log.open("w") as log:
            super().__init__(
                [str(part) for part in command],
                cwd=folder,
                env=os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                # A shell's background job ignores Ctrl-C, and so would its children.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    @property
    def log(self):
        return self._log.read_text()

    def expect(self, code=0):
        assert self.wait(PATIENCE) == code, self.log
        return self.log

    def wait_for(self, condition):
        """Like `wait_until`, but fails at once if this process ends first."""

        def check():
            ended = self.poll() is not None
            value = condition()
            assert value or not ended, self.log
            return value

        return wait_until(check)

    def __exit__(self, *exc_info):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self.wait()


def knc_after(prelude):
    """The `knc` command, in a process that first runs some Python."""
    return sys.executable, "-c", f"{prelude}\nfrom knc_dask.cli.app import main\nmain()"


def on_writing(pattern, action):
    """Python that runs the statement `action` just before a matching file first appears."""
    return f"""
import fnmatch, os, signal, sys
def hook(event, args, fired=[]):
    if event == "os.rename" and fnmatch.fnmatch(str(args[1]), {pattern!r}) and not fired:
        fired.append(True)
        {action}
sys.addaudithook(hook)
"""
