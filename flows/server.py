"""The Prefect server that flows report to: the configured one, or one embedded on loopback.

Prefect can start a temporary server itself, but that one outlives a killed caller, dies of Ctrl-C
before the run can be marked as stopped, and fails when two first runs start together.
"""

import atexit
import functools
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from prefect.context import FlowRunContext
from prefect.settings import get_current_settings, temporary_settings

from knc_dask.model.errors import UserError

STOP_SECONDS = 5


@contextmanager
def connected(port: int | None = None) -> Iterator[str | None]:
    """Point Prefect at a server, starting one if none is configured. Yields the API's URL.

    A server that is started here lasts as long as this process. With a `port`, it also runs
    schedules and serves the UI there.
    """
    url = get_current_settings().api.url
    if url or FlowRunContext.get():
        yield url
        return
    url = _start(port)
    ui_url = "" if port is None else url.removesuffix("/api")  # no links to a UI that is not there
    with temporary_settings({"api.url": url, "ui_url": ui_url}):
        yield url


@functools.cache
def _start(port: int | None) -> str:
    full = port is not None
    script = Path(__file__).with_name("server_process.py")
    process = subprocess.Popen(
        [sys.executable, "-P", script, str(port or 0), "full" if full else "embedded"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
        env={
            **os.environ,
            **get_current_settings().to_environment_variables(exclude_unset=True),
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": str(full),
            "PREFECT_SERVER_UI_API_URL": "/api",
        },
    )
    assert process.stdout is not None
    try:
        bound = process.stdout.readline()
        if not bound:
            raise UserError(
                f"Port {port} is taken. Choose another, or set PREFECT_API_URL to use the "
                "Prefect server that is already running."
            )
        url = f"http://127.0.0.1:{int(bound)}/api"
        # The request waits in the socket's queue until the server is ready, or has died.
        httpx.get(f"{url}/health", timeout=None, trust_env=False).raise_for_status()
    except BaseException:
        process.kill()
        process.wait()
        raise
    atexit.register(_stop, process)
    return url


def _stop(process: subprocess.Popen[bytes]) -> None:
    with suppress(subprocess.TimeoutExpired):
        process.communicate(timeout=STOP_SECONDS)  # closes its input
    process.kill()
    process.wait()
