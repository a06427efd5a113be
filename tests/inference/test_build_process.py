"""`start_parent` gives a parent process without torch, since pytest's own would run the function itself."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest
import torch

from erc_stream.inference.build_process import run_in_subprocess
from tests.support.waiting import wait_until_sync

BUILD_MODULE = """
import errno, os, signal, time
from erc_stream import ModelError

def write_pid(path):
    print("a library's output")
    path.write_text(str(os.getpid()))

def draw_random_number(path):
    import torch
    torch.rand(1)
    write_pid(path)

def raise_model_error(path):
    raise ModelError("damaged weights")

def fill_disk(path):
    raise OSError(errno.ENOSPC, "No space left")

def raise_other_error(path):
    raise KeyError("layer")

def run_out_of_memory(path):
    os.kill(os.getpid(), signal.SIGKILL)

def crash_with_message(path):
    os.write(2, b"a warning\\nlibtorch: unsupported processor\\n")
    os._exit(3)

def sleep_until_killed(path):
    write_pid(path)
    time.sleep(600)
"""
PARENT_SCRIPT = """
import sys
from pathlib import Path
from erc_stream.inference.build_process import run_in_subprocess
try:
    run_in_subprocess(f"build_steps:{sys.argv[1]}", Path("pid").absolute())
except Exception as error:
    print(f"{type(error).__name__}: {error}")
assert "build_steps" not in sys.modules
"""


@pytest.fixture
def start_parent(tmp_path):
    (tmp_path / "build_steps.py").write_text(BUILD_MODULE)

    def start_process(function_name, **variables):
        command = [sys.executable, "-c", PARENT_SCRIPT, function_name]
        return subprocess.Popen(
            command, cwd=tmp_path, env=os.environ | variables, stdout=subprocess.PIPE, text=True
        )

    return start_process


def test_the_function_runs_silently_in_another_process(start_parent, tmp_path):
    parent = start_parent("write_pid")
    assert (parent.communicate()[0], parent.returncode) == ("", 0)
    assert int((tmp_path / "pid").read_text()) != parent.pid


@pytest.mark.parametrize(
    ("function_name", "expected"),
    [
        ("raise_model_error", "ModelError: damaged weights"),
        ("fill_disk", "OSError: [Errno 28] No space left"),
        ("raise_other_error", "ModelError: the model export build_steps:raise_other_error failed (KeyError"),
        (
            "run_out_of_memory",
            "ModelError: the model export build_steps:run_out_of_memory exited with status -9: check that 2",
        ),
        (
            "crash_with_message",
            "ModelError: the model export build_steps:crash_with_message exited with status 3 (libtorch: uns",
        ),
    ],
)
def test_a_failure_is_raised_in_the_parent(start_parent, function_name, expected):
    assert start_parent(function_name).communicate()[0].startswith(expected)


def test_the_child_exits_when_its_parent_is_killed(start_parent, tmp_path):
    with start_parent("sleep_until_killed") as parent:
        wait_until_sync((tmp_path / "pid").exists)
        [child] = psutil.Process(parent.pid).children()
        parent.kill()

    def has_exited():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until_sync(has_exited)


def test_an_interrupted_parent_stops_its_child(start_parent, tmp_path):
    with start_parent("sleep_until_killed") as parent:
        wait_until_sync((tmp_path / "pid").exists)
        [child] = psutil.Process(parent.pid).children()
        parent.send_signal(signal.SIGINT)
    assert not child.is_running()


def test_output_at_the_interpreters_start_is_not_taken_for_a_result(start_parent, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('profiler attached', flush=True)")
    parent = start_parent("write_pid", PYTHONPATH=str(tmp_path))
    assert (parent.communicate()[0], parent.returncode) == ("profiler attached\n", 0)


@pytest.fixture
def get_export_pid(tmp_path, monkeypatch):
    """Run a function of `BUILD_MODULE` with pytest's process, which has torch, as the parent."""
    (tmp_path / "build_steps.py").write_text(BUILD_MODULE)
    monkeypatch.syspath_prepend(tmp_path)

    def run_export(function_name="write_pid"):
        run_in_subprocess(f"build_steps:{function_name}", tmp_path / "pid")
        return int((tmp_path / "pid").read_text())

    return run_export


@contextmanager
def use_float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@contextmanager
def use_bfloat16_products():
    torch.set_float32_matmul_precision("medium")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize(
    "change_settings",
    [use_float64, use_bfloat16_products, lambda: torch.device("meta"), lambda: torch.autocast("cpu")],
)
def test_the_users_torch_settings_do_not_reach_an_export(get_export_pid, change_settings):
    with change_settings():
        assert get_export_pid() != os.getpid()


def test_an_export_in_this_process_keeps_the_random_state(get_export_pid):
    expected = torch.get_rng_state()
    assert get_export_pid("draw_random_number") == os.getpid()
    assert torch.equal(torch.get_rng_state(), expected)


@pytest.mark.parametrize("executable", ["", None, "uwsgi"])
def test_an_executable_that_is_no_interpreter_is_not_started(get_export_pid, monkeypatch, executable):
    monkeypatch.setattr(sys, "executable", executable)
    with use_float64():
        assert get_export_pid() == os.getpid()
