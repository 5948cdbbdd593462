"""S3 goes away in the middle of a job."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

from knc_dask.io import store
from knc_dask.io.storage import locate
from tests.operations import QUICK_FLAGS, Process, assert_same_cliques, knc_after


class Relay(socketserver.BaseRequestHandler):
    """Passes a connection on to S3, but hangs up on the requests that the server refuses."""

    def handle(self):
        with socket.create_connection(self.server.target) as s3, suppress(OSError):
            threading.Thread(target=self.answer, args=[s3], daemon=True).start()
            while (data := self.request.recv(65536)) and not self.server.refuses(data):
                s3.sendall(data)
            s3.shutdown(socket.SHUT_RDWR)

    def answer(self, s3):
        with suppress(OSError):
            while data := s3.recv(65536):
                self.request.sendall(data)


@contextmanager
def relay(endpoint, refuses):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.target, server.refuses = ("127.0.0.1", int(endpoint.rpartition(":")[2])), refuses
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def fit(folder, data, model, **env):
    options = "--label=label", f"--model={model}", *QUICK_FLAGS
    return Process(folder, *knc_after(""), "fit", data, *options, **env)


def test_a_short_outage_is_waited_out(data, expected, s3_endpoint, s3_url, tmp_path):
    fs, path = locate(s3_url)
    fs.put(str(data), f"{path}/data", recursive=True)
    outages = {b"/data/1.parquet": 2, b"/model/zarr.json": 2}  # requests to hang up on

    def refuses(request):
        hit = next((name for name, left in outages.items() if left and name in request), None)
        if hit:
            outages[hit] -= 1
        return hit

    with (
        relay(s3_endpoint, refuses) as endpoint,
        fit(tmp_path, f"{s3_url}/data", f"{s3_url}/model", AWS_ENDPOINT_URL=endpoint) as run,
    ):
        run.expect()
    assert not any(outages.values())
    assert_same_cliques(store.read_model(f"{s3_url}/model"), expected)


def test_a_long_outage_ends_in_a_message_that_names_the_file(
    data, expected, s3_endpoint, s3_url, tmp_path
):
    model = f"{s3_url}/model"
    old = store.write_model(expected, model)
    with (
        relay(s3_endpoint, lambda request: b"PUT" in request and b"/v0002" in request) as endpoint,
        fit(tmp_path, data, model, AWS_ENDPOINT_URL=endpoint, AWS_MAX_ATTEMPTS="1") as run,
    ):
        log = run.expect(1)
    assert "/model/v0002" in log.splitlines()[-1]
    assert "Traceback" not in log
    assert [entry.version for entry in store.list_versions(model)] == [old]
