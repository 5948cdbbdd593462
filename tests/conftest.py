import os
import shutil
import socket
import subprocess
import time
import uuid

import pytest

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture(scope="session")
def cluster_address():
    """A real cluster of two single-threaded worker processes, on loopback."""
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        yield cluster.scheduler_address


@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory):
    """MinIO on loopback, with dummy keys in the environment."""
    if not shutil.which("minio"):
        pytest.skip("S3 tests need minio on PATH (conda-forge: minio-server)")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    endpoint = f"http://127.0.0.1:{port}"
    keys = {"MINIO_ROOT_USER": "dummy-key", "MINIO_ROOT_PASSWORD": "dummy-secret"}
    folder = tmp_path_factory.mktemp("minio")
    server = subprocess.Popen(
        ["minio", "server", "--quiet", "--address", f"127.0.0.1:{port}", str(folder)],
        env={**os.environ, **keys, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("AWS_ACCESS_KEY_ID", keys["MINIO_ROOT_USER"])
            patch.setenv("AWS_SECRET_ACCESS_KEY", keys["MINIO_ROOT_PASSWORD"])
            patch.setenv("AWS_ENDPOINT_URL", endpoint)
            patch.setenv("AWS_REGION", "us-east-1")
            patch.setenv("AWS_ALLOW_HTTP", "true")
            _wait_for_port(port)
            yield endpoint
    finally:
        server.terminate()
        server.wait()


@pytest.fixture
def s3_url(s3_endpoint):
    """A fresh, empty bucket."""
    import s3fs

    bucket = f"test-{uuid.uuid4().hex[:12]}"
    s3fs.S3FileSystem(skip_instance_cache=True).call_s3("create_bucket", Bucket=bucket)
    return f"s3://{bucket}"


def _wait_for_port(port):
    for _ in range(600):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise TimeoutError("MinIO did not start")
