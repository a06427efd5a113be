import errno
import os
import socket
import subprocess
import sys
from fnmatch import fnmatch

import pytest

from erc_stream import ModelError
from erc_stream.config import DEFAULT_WHISPER
from erc_stream.inference.model_cache import PINNED_REVISIONS, fetch_model, get_or_build_artifact
from erc_stream.models.bundle import open_bundle


def test_no_network_on_first_use_names_the_remedy(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "HF_HUB_CACHE": str(tmp_path)}
        (tmp_path / "a.csv").write_text("text\nHello\n")
        result = subprocess.run(
            [sys.executable, "-m", "erc_services.cli", "analyze", tmp_path / "a.csv"],
            env=os.environ | hub,
            capture_output=True,
            text=True,
        )
    assert (result.returncode, result.stdout) == (1, "")
    [line] = result.stderr.splitlines()
    assert "cannot download model" in line
    assert "network connection" in line


def test_a_download_in_which_one_file_failed_is_completed(tmp_path, monkeypatch):
    names = ["config.json", "generation_config.json", "model.safetensors", "tokenizer.json"]
    failing_names = {"generation_config.json"}

    def download_snapshot(name, revision, allow_patterns, local_files_only=False):
        """Like the hub's client, which downloads files concurrently and keeps the finished ones."""
        if not local_files_only:
            requested = {name for name in names for pattern in allow_patterns if fnmatch(name, pattern)}
            for file_name in requested - failing_names:
                (tmp_path / file_name).touch()
            if requested & failing_names:
                raise ConnectionResetError
        return tmp_path

    monkeypatch.setattr("huggingface_hub.snapshot_download", download_snapshot)
    with pytest.raises(ModelError, match="cannot download"):
        fetch_model("example/whisper")
    failing_names.clear()
    assert sorted(path.name for path in fetch_model("example/whisper").iterdir()) == names


def test_a_missing_or_incomplete_directory_is_named(tmp_path):
    with pytest.raises(ModelError, match="no model directory"):
        fetch_model(str(tmp_path / "absent"))
    with pytest.raises(ModelError, match=r"has no config\.json"):
        fetch_model(str(tmp_path))


def test_a_failed_build_is_discarded_and_a_successful_one_runs_once(tmp_path, monkeypatch):
    monkeypatch.setenv("ERC_CACHE", str(tmp_path))

    def build_and_fail(directory):
        (directory / "half").touch()
        raise RuntimeError

    with pytest.raises(RuntimeError):
        get_or_build_artifact("key", build_and_fail)
    directory = get_or_build_artifact("key", lambda directory: (directory / "whole").touch())
    assert [path.name for path in directory.iterdir()] == ["whole"]
    assert get_or_build_artifact("key", build_and_fail) == directory


def test_processes_that_start_at_once_build_once(tmp_path):
    script = (
        "import time; from erc_stream.inference.model_cache import get_or_build_artifact\n"
        "def write_file(directory): print('built'); time.sleep(1); (directory / 'whole').touch()\n"
        "assert (get_or_build_artifact('key', write_file) / 'whole').exists()"
    )
    (tmp_path / "key.partial").mkdir()  # left by a killed export
    (tmp_path / "key.partial" / "half").touch()
    environment = os.environ | {"ERC_CACHE": str(tmp_path)}
    processes = [
        subprocess.Popen([sys.executable, "-c", script], env=environment, stdout=subprocess.PIPE)
        for _ in range(2)
    ]
    results = sorted((process.communicate()[0], process.returncode) for process in processes)
    assert results == [(b"", 0), (b"built\n", 0)]
    assert [path.name for path in (tmp_path / "key").iterdir()] == ["whole"]


def test_a_full_disk_leaves_no_partial_artifact(tmp_path, monkeypatch):
    monkeypatch.setenv("ERC_CACHE", str(tmp_path))

    def fill_disk(directory):
        (directory / "half").touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(ModelError, match=r"No space left on device.*ERC_CACHE"):
        get_or_build_artifact("key", fill_disk)
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]


def test_the_default_base_models_are_fetched_at_their_pinned_revisions():
    names = {open_bundle(name).config.encoder.base for name in ("support", "general")}
    for name in {*names, f"openai/whisper-{DEFAULT_WHISPER}"}:
        assert fetch_model(name).name == PINNED_REVISIONS[name]
