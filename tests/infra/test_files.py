"""The deployment files against their real schemas. `make tools` installs the validators."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import jsonschema
import pytest
import yaml

from knc_dask import __version__

ROOT = Path(__file__).parents[2]
INFRA = ROOT / "infra"
CRDS = ROOT / ".tools/python/dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds"
KEYS = {"AWS_ACCESS_KEY_ID": "dummy-key", "AWS_SECRET_ACCESS_KEY": "dummy-secret"}


def run_tool(name, *args, env=()):
    if not shutil.which(name):
        pytest.skip(f"needs {name}; run `make tools`")
    clean = {key: value for key, value in os.environ.items() if key not in KEYS}
    return subprocess.run([name, *args], env=clean | dict(env), capture_output=True, text=True)


def test_dockerfile_is_valid_and_runs_without_root():
    lines = (INFRA / "Dockerfile").read_text().splitlines()
    assert [line for line in lines if line.startswith("USER")] == ["USER 1000:1000"]
    assert any("NUMBA_CACHE_DIR=/home/knc/" in line for line in lines)
    result = run_tool("dockerfile-utils", "lint", INFRA / "Dockerfile")
    assert (result.returncode, result.stdout) == (0, "")


def test_compose_is_valid_and_publishes_on_loopback_only():
    args = "--file", INFRA / "compose.yaml", "config", "--format", "json"
    result = run_tool("docker-compose", *args, env=KEYS)
    assert result.returncode == 0, result.stderr
    services = json.loads(result.stdout)["services"].values()
    assert {port["host_ip"] for s in services for port in s.get("ports", [])} == {"127.0.0.1"}
    for build in [service["build"] for service in services if "build" in service]:
        assert Path(build["context"], build["dockerfile"]).is_file()


def test_compose_has_no_default_password():
    result = run_tool("docker-compose", "--file", INFRA / "compose.yaml", "config", "--quiet")
    assert result.returncode != 0
    assert "AWS_" in result.stderr


def crd_schema(kind):
    if not CRDS.is_dir():
        pytest.skip("needs the Dask operator's schemas; run `make tools`")
    crd = yaml.safe_load((CRDS / f"{kind.lower()}.yaml").read_text())
    (version,) = crd["spec"]["versions"]
    schema = version["schema"]["openAPIV3Schema"]["properties"]["spec"]
    return f"{crd['spec']['group']}/{version['name']}", strict(schema)


def strict(schema):
    """Kubernetes drops unknown keys silently; here they are errors."""
    if not isinstance(schema, dict):
        return schema
    schema = {key: strict(value) for key, value in schema.items()}
    if schema.get("type") == "object" and "properties" in schema:
        schema.setdefault("additionalProperties", False)
    return schema


def manifests():
    return {doc["kind"]: doc for doc in yaml.safe_load_all((INFRA / "kubernetes.yaml").read_text())}


@pytest.mark.parametrize("kind", ["DaskCluster", "DaskAutoscaler"])
def test_kubernetes_manifest_fits_the_operators_schema(kind):
    api_version, schema = crd_schema(kind)
    manifest = manifests()[kind]
    assert manifest["apiVersion"] == api_version
    jsonschema.validate(manifest["spec"], schema)
    with pytest.raises(jsonschema.ValidationError, match="replica"):
        jsonschema.validate(manifest["spec"] | {"replica": 2}, schema)


def test_kubernetes_manifests_agree_with_each_other_and_the_release():
    cluster, autoscaler = manifests().values()
    name, spec = cluster["metadata"]["name"], cluster["spec"]
    assert autoscaler["spec"]["cluster"] == name
    assert spec["scheduler"]["service"]["selector"]["dask.org/cluster-name"] == name
    images = {box["image"] for role in spec.values() for box in role["spec"]["containers"]}
    assert images == {f"knc-dask:{__version__}"}
