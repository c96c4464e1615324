"""infra/'s files against their schemas. Nothing here starts a container or a pod."""

import json
import os
import shutil
import subprocess
from copy import deepcopy
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name

import jsonschema
import kubernetes_validate
import pydantic
import pytest
import yaml
from ray.serve.schema import ServeDeploySchema

from support.stack import INFRA

KUBERNETES = "1.33"
SECRETS = "RAYCAP_S3_SECRET", "RAYCAP_POSTGRES_PASSWORD", "RAY_AUTH_TOKEN", "RAYCAP_API_KEY"
CLUSTERS = {"rayjob.yaml": "rayClusterSpec", "rayservice.yaml": "rayClusterConfig"}


def required(found, reason):
    if not found:
        (pytest.fail if os.environ.get("RAYCAP_TEST_DATA") else pytest.skip)(reason)
    return found


def read(*parts):
    return yaml.safe_load(INFRA.joinpath(*parts).read_text())


def closed(schema):
    """Kubernetes silently drops the keys that a resource doesn't define. This rejects them."""
    if "properties" in schema:
        inner = {name: closed(part) for name, part in schema["properties"].items()}
        return {"additionalProperties": False} | schema | {"properties": inner}
    return schema | {"items": closed(schema["items"])} if "items" in schema else schema


@pytest.mark.parametrize("name", CLUSTERS)
def test_kuberay_knows_every_key(name):
    folder = required(os.environ.get("RAYCAP_KUBERAY_SCHEMAS"), "RAYCAP_KUBERAY_SCHEMAS is unset")
    manifest = read("kuberay", name)
    schema = closed(json.loads(Path(folder, f"{manifest['kind']}.schema.json").read_text()))
    jsonschema.validate(manifest, schema)
    manifest["spec"][CLUSTERS[name]]["workerGroupSpecs"][0]["maxReplica"] = 1
    with pytest.raises(jsonschema.ValidationError, match="maxReplica"):
        jsonschema.validate(manifest, schema)


@pytest.mark.parametrize("name", CLUSTERS)
def test_the_pods_are_valid_and_are_told_their_groups(name):
    settings, cluster = read("kuberay", "settings.yaml"), read("kuberay", name)["spec"]
    cluster = cluster[CLUSTERS[name]]
    kubernetes_validate.validate(settings, KUBERNETES, strict=True)
    assert cluster["rayVersion"] == version("ray")

    groups = []
    for group in cluster["workerGroupSpecs"]:
        limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
        gpus = {"gpus": limits["nvidia.com/gpu"]} if "nvidia.com/gpu" in limits else {}
        groups.append({"nodes": group["maxReplicas"], "cpus": limits["cpu"], **gpus})
    for group in cluster["headGroupSpec"], *cluster["workerGroupSpecs"]:
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ray"}, **group["template"]}
        kubernetes_validate.validate(pod, KUBERNETES, strict=True)
        (container,) = pod["spec"]["containers"]
        (variable,) = container["env"]
        assert (variable["name"], json.loads(variable["value"])) == ("RAYCAP_NODE_GROUPS", groups)
        assert {"secretRef": {"name": "raycap"}} in container["envFrom"]


def test_ray_serve_knows_every_key_and_the_application_exists():
    config = read("serve.yaml")
    assert yaml.safe_load(read("kuberay", "rayservice.yaml")["spec"]["serveConfigV2"]) == config
    (application,) = ServeDeploySchema.model_validate(deepcopy(config), extra="forbid").applications
    assert callable(resolve_name(application.import_path))
    config["http_options"]["request_timeout"] = 1
    with pytest.raises(pydantic.ValidationError, match="request_timeout"):
        ServeDeploySchema.model_validate(config, extra="forbid")


def compose(text, secrets=SECRETS):
    program = required(shutil.which("docker-compose"), "docker-compose is not installed")
    options = "--file=-", f"--project-directory={INFRA}", f"--env-file={os.devnull}"
    return subprocess.run(
        [program, *options, "config", "--format=json"],
        input=text,
        env=dict.fromkeys(secrets, "secret"),
        capture_output=True,
        text=True,
    )


def test_compose_knows_every_key_wants_secrets_and_stays_on_loopback():
    text = (INFRA / "compose.yaml").read_text()
    done = compose(text)
    assert (done.returncode, done.stderr) == (0, "")
    services = json.loads(done.stdout)["services"].values()
    assert {port["host_ip"] for one in services for port in one.get("ports", ())} == {"127.0.0.1"}
    assert "health_check" in compose(text.replace("healthcheck", "health_check")).stderr
    for secret in SECRETS:
        assert secret in compose(text, set(SECRETS) - {secret}).stderr
