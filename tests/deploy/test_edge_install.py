"""The `edge` dependency group. `make check-wheel` also installs it, and checks its size."""

import json
import subprocess
import sys
from importlib.metadata import packages_distributions

import grimp
import msgspec
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from erc_stream import TextChunk
from tests.deploy.project import EDGE_COMMANDS, PROJECT

ALL_REQUIREMENTS = PROJECT["project"]["dependencies"]
EDGE_REQUIREMENTS = PROJECT["dependency-groups"]["edge"]
# These run in an edge install on saved events only.
SAVED_EVENT_COMMANDS = ("analyze", "backtest")


def get_top_level_modules(requirements):
    names = {canonicalize_name(Requirement(line).name) for line in requirements}
    return {
        module
        for module, distributions in packages_distributions().items()
        if names & set(map(canonicalize_name, distributions))
    }


@pytest.fixture(scope="module")
def run_in_edge_install():
    """Runs Python code in a process that cannot import the dependencies outside the edge group."""
    blocked = sorted(get_top_level_modules(ALL_REQUIREMENTS) - get_top_level_modules(EDGE_REQUIREMENTS))
    assert {"torch", "transformers", "cv2", "onnxruntime"} <= set(blocked)

    def run_python(*arguments, code="from erc_services.cli.main import main; main()", cwd=None):
        script = f"import sys; sys.modules.update(dict.fromkeys({blocked})); {code}"
        command = [sys.executable, "-c", script, *arguments]
        return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=120)

    return run_python


@pytest.fixture(scope="module")
def edge_modules():
    """Every module that the edge commands import, directly or not, at module level or in a function."""
    graph = grimp.build_graph(
        "erc_stream",
        "erc_services",
        include_external_packages=True,
        exclude_type_checking_imports=True,
        cache_dir=None,
    )
    graph.remove_module("erc_services.cli.engine_loading")
    graph.remove_import(importer="erc_stream.models.bundle", imported="erc_stream.models.weights")
    for module in graph.modules:  # importing a module runs its package's `__init__.py`
        if (package := module.rpartition(".")[0]) in graph.modules:
            graph.add_import(importer=module, imported=package)
    commands = [f"erc_services.cli.commands.{name}" for name in EDGE_COMMANDS + SAVED_EVENT_COMMANDS]
    return set().union(*map(graph.find_upstream_modules, commands)) - sys.stdlib_module_names


def test_each_edge_requirement_equals_its_line_in_the_full_list():
    assert set(EDGE_REQUIREMENTS) < set(ALL_REQUIREMENTS)


def test_the_edge_group_has_exactly_the_libraries_that_its_commands_import(edge_modules):
    imported = {module for module in edge_modules if not module.startswith("erc_")}

    assert imported <= get_top_level_modules(EDGE_REQUIREMENTS)
    distributions = packages_distributions()
    used = {canonicalize_name(name) for module in imported for name in distributions[module]}
    assert {canonicalize_name(Requirement(line).name) for line in EDGE_REQUIREMENTS} <= used


def test_every_module_of_the_edge_commands_imports(run_in_edge_install, edge_modules):
    # The static graph omits calls of `import_module`.
    result = run_in_edge_install(code=f"import {', '.join(sorted(edge_modules))}")

    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", ["dashboard", "gateway", "record", "send", "tail", "topics", "webhook"])
def test_each_kafka_command_runs_as_far_as_parsing_its_url(run_in_edge_install, name):
    flags = ["--webhook-url=http://127.0.0.1", f"--webhook-secret=whsec_{'A' * 44}"] * (name == "webhook")
    result = run_in_edge_install(name, "--kafka=wrong://127.0.0.1", *flags)

    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "kafkas://" in result.stderr


def test_models_lists_the_bundles_without_loading_their_weights(run_in_edge_install):
    result = run_in_edge_install("models")

    assert (result.returncode, result.stderr) == (0, "")
    assert "support: " in result.stdout


def test_saved_events_give_a_report_and_a_backtest(run_in_edge_install, engine, tmp_path):
    events = list(engine.process([TextChunk(conversation="c", speaker="Ann", text="Where is my parcel?")]))
    (tmp_path / "events.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(events))
    report = run_in_edge_install("analyze", "events.jsonl", "--json", "--report=r.html", cwd=tmp_path)
    backtest = run_in_edge_install("backtest", "default", "events.jsonl", cwd=tmp_path)

    assert [json.loads(line)["id"] for line in report.stdout.splitlines()] == [event.id for event in events]
    assert "Where is my parcel?" in (tmp_path / "r.html").read_text()
    assert (backtest.returncode, "0 of 1" in backtest.stdout) == (0, True)


@pytest.mark.parametrize("command", ["analyze chat.csv", "demo", "mic", "serve --port=0", "worker"])
def test_a_model_command_fails_with_one_line_that_says_what_to_install(
    run_in_edge_install, tmp_path, command
):
    (tmp_path / "chat.csv").write_text("text\nHello\n")
    result = run_in_edge_install(*command.split(), cwd=tmp_path)

    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert "`pip install .`" in result.stderr
