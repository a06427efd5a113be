"""The deployment files, checked by their linters. No container is started."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
import yaml
from typer.main import get_command

from erc_services.cli.main import app
from tests.deploy.project import EDGE_COMMANDS, PROJECT, ROOT

MANIFESTS = sorted((ROOT / "deploy" / "kubernetes").glob("*.yaml"))


def run_linter(*command):
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def get_script_path(name):
    return Path(sys.executable).with_name(name)


def parse_command(arguments, environment):
    """Return the parsed parameters. Fails if `environment` has a variable that no command reads."""
    commands = get_command(app).commands
    with patch.dict(os.environ, environment):
        context = commands[arguments[0]].make_context(arguments[0], list(arguments[1:]))
    assert set(environment) <= {option.envvar for command in commands.values() for option in command.params}
    return context.params


@pytest.fixture(scope="module")
def services():
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    with patch.dict(os.environ, ERC_WEBHOOK_URL="https://example.com/alerts"):
        return yaml.safe_load(
            run_linter(*compose, "--profile", "gpu", "--profile", "webhook", "--profile", "history", "config")
        )["services"]


def test_compose_runs_real_commands_and_has_a_gpu_profile(services):
    own_services = {
        name: service for name, service in services.items() if service["image"].startswith("erc-stream")
    }
    for service in own_services.values():
        parse_command(service["command"], service["environment"])

    assert own_services.keys() >= {"topics", "segment", "analyse", "analyse-gpu", "gateway", "dashboard"}
    assert own_services["analyse-gpu"]["deploy"]["resources"]["reservations"]["devices"][0][
        "capabilities"
    ] == ["gpu"]


def test_compose_publishes_on_loopback_only(services):
    ports = [port for service in services.values() for port in service.get("ports", ())]

    assert ports
    assert all("127.0.0.1" in str(port) for port in ports)


def test_compose_runs_the_kafka_that_the_tests_run(services):
    version = services["kafka"]["image"].partition(":")[2]

    assert f"<version>{version}</version>" in (ROOT / "deploy" / "local" / "pom.xml").read_text()


def test_the_image_passes_hadolint_and_does_not_run_as_root():
    run_linter(get_script_path("hadolint"), "deploy/Dockerfile")

    assert re.findall(r"^USER (.*)", (ROOT / "deploy" / "Dockerfile").read_text(), re.M) == ["10001"]


def test_the_manifests_match_the_kubernetes_schemas():
    assert run_linter(get_script_path("kubernetes-validate"), "--strict", *MANIFESTS).count("INFO") == len(
        load_resources()
    )


def test_the_manifests_run_real_commands_and_scale_the_stages_independently():
    (settings,) = (resource["data"] for resource in load_resources("ConfigMap"))
    for resource in load_resources("Deployment", "Job"):
        (container,) = resource["spec"]["template"]["spec"]["containers"]
        parse_command(container["args"], settings | {"ERC_WEBHOOK_URL": "https://example.com/alerts"})
    autoscalers = [resource["spec"] for resource in load_resources("HorizontalPodAutoscaler")]

    assert {spec["scaleTargetRef"]["name"] for spec in autoscalers} == {
        "erc-stream-segment",
        "erc-stream-analyse",
    }
    assert all(spec["maxReplicas"] <= int(settings["ERC_PARTITIONS"]) for spec in autoscalers)


@pytest.mark.parametrize(("name", "token"), [("gateway", "ERC_SEND_TOKEN"), ("dashboard", "ERC_VIEW_TOKEN")])
def test_each_server_is_exposed_on_its_port_and_holds_only_its_own_token(services, name, token):
    service = services[name]
    (pod,) = (
        r["spec"]["template"] for r in load_resources("Deployment") if r["metadata"]["name"].endswith(name)
    )
    (service_spec,) = (r["spec"] for r in load_resources("Service") if r["metadata"]["name"].endswith(name))
    (container,) = pod["spec"]["containers"]
    settings = parse_command(container["args"], {})

    assert (service["command"], settings["host"]) == (container["args"], "0.0.0.0")
    assert str(settings["port"]) in str(service["ports"])
    assert container["ports"] == [
        {"name": service_spec["ports"][0]["targetPort"], "containerPort": settings["port"]}
    ]
    assert service_spec["selector"] == pod["metadata"]["labels"]
    assert service["environment"].keys() & {"ERC_SEND_TOKEN", "ERC_VIEW_TOKEN"} == {token}
    assert {"secretRef": {"name": f"erc-stream-{name}"}} in container["envFrom"]


def test_kubernetes_runs_every_command_that_compose_runs(services):
    expected = {service["command"][0] for service in services.values() if service["image"].startswith("erc-")}
    pods = [resource["spec"]["template"]["spec"] for resource in load_resources("Deployment", "Job")]

    assert {pod["containers"][0]["args"][0] for pod in pods} == expected


def test_each_command_runs_in_the_smallest_image_that_supports_it(services):
    def get_expected_image(arguments):
        target = "edge" if arguments[0] in EDGE_COMMANDS else "gpu" if "cuda" in arguments else "cpu"
        return f"erc-stream:{PROJECT['project']['version']}-{target}"

    own_services = [service for service in services.values() if service["image"].startswith("erc-stream")]
    for service in own_services:
        assert service["image"] == get_expected_image(service["command"])
    for resource in load_resources("Deployment", "Job"):
        (container,) = resource["spec"]["template"]["spec"]["containers"]
        assert container["image"] == get_expected_image(container["args"])


def test_compose_builds_each_image_once_from_the_target_in_its_tag(services):
    builds = [
        (s["image"].rpartition("-")[2], s["build"]["target"]) for s in services.values() if "build" in s
    ]
    stages = re.findall(r"^FROM \S+ AS (\S+)", (ROOT / "deploy" / "Dockerfile").read_text(), re.M)

    assert sorted(builds) == [("cpu", "cpu"), ("edge", "edge"), ("gpu", "gpu")]
    assert stages[-3:] == ["edge", "cpu", "gpu"]  # the last is what a build with no --target gives


def test_analyse_pods_share_one_model_cache():
    (claim,) = load_resources("PersistentVolumeClaim")
    (pod,) = (
        r["spec"]["template"]["spec"]
        for r in load_resources("Deployment")
        if "analyse" in r["metadata"]["name"]
    )
    (mount,) = (mount for mount in pod["containers"][0]["volumeMounts"] if mount["mountPath"] == "/cache")

    assert {"name": mount["name"], "persistentVolumeClaim": {"claimName": claim["metadata"]["name"]}} in pod[
        "volumes"
    ]
    assert claim["spec"]["accessModes"] == ["ReadWriteMany"]


def load_resources(*kinds):
    resources = [resource for path in MANIFESTS for resource in yaml.safe_load_all(path.read_text())]
    return [resource for resource in resources if not kinds or resource["kind"] in kinds]
