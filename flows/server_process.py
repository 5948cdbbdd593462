"""Prefect's server on loopback, as a script that lives until its standard input closes.

It prints its port as soon as it listens. Arguments: the port (0 for any), and "full" for the
scheduler and the UI or "embedded" for the API alone.
"""

import asyncio
import os
import socket
import sys
import threading


def main(port: int, full: bool) -> None:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError:
        return  # the caller reports a port that is taken
    print(listener.getsockname()[1], flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # nobody reads the pipe from here on

    import uvicorn
    from filelock import FileLock
    from prefect.server.api.server import create_app
    from prefect.server.database import provide_database_interface
    from prefect.settings import get_current_settings

    # Prefect's own lock is per process, so two first runs would migrate one database at once.
    with FileLock(get_current_settings().home / "knc-migration.lock"):
        asyncio.run(provide_database_interface().create_db())
    app = create_app(ephemeral=not full, final=True)
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=2))

    def stop_with_caller() -> None:
        os.read(sys.stdin.fileno(), 1)
        server.should_exit = True

    threading.Thread(target=stop_with_caller, daemon=True).start()
    server.run([listener])


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2] == "full")
