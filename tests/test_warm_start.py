"""With the models cached, no process that analyses on a CPU imports a training or export library."""

import json
import os
import subprocess
import sys

import pytest

from erc_stream.inference.devices import may_use_gpu
from tests.support.audio import add_noise, concatenate_audio, write_audio_file
from tests.support.faces import create_face_image, write_video_file

BLOCKED_MODULES = ["torch", "torch_geometric", "transformers", "peft", "onnx"]
# An import fails, and leaves a marker in case the caller handles the error.
SITE_CUSTOMIZATION = f"""
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path

class ImportBlocker:
    def find_spec(name, path=None, target=None):
        return ModuleSpec(name, ImportBlocker) if name in {BLOCKED_MODULES} else None

    def exec_module(module):
        Path(__file__).with_name(f"imported-{{module.__name__}}").touch()
        raise ImportError(module.__name__)

    def create_module(spec):
        return None

sys.meta_path.insert(0, ImportBlocker)
"""
SERVER_SCRIPT = """
import pkgutil, sys
import erc_services.cli.main
from erc_stream.config import AnalyseConfig
from erc_stream.pipeline.analyse.loading import AnalyseStageLoader

for package in ("backends", "gateway", "dashboard", "workers"):
    prefix = f"erc_services.{package}"
    for module in pkgutil.walk_packages(pkgutil.resolve_name(prefix).__path__, f"{prefix}."):
        pkgutil.resolve_name(module.name)
loader = AnalyseStageLoader(AnalyseConfig(device="cpu"))
loader.load_stage()
loader.prepare_multilingual_models()
"""


@pytest.fixture
def run_without_torch(stage_loader, tmp_path):
    stage_loader.load_stage()
    stage_loader.prepare_multilingual_models()
    (tmp_path / "sitecustomize.py").write_text(SITE_CUSTOMIZATION)
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path]),
        "ERC_DEVICE": "cpu" if may_use_gpu("auto") else "auto",
    }

    def run_python(*arguments):
        result = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        assert not list(tmp_path.glob("imported-*"))
        return result.stdout

    return run_python


def test_analyze_reads_text_video_and_a_shared_channel(run_without_torch, tmp_path):
    (tmp_path / "chat.csv").write_text("speaker,text\ncustomer,This is ridiculous!\n")
    speech = add_noise(concatenate_audio(0.3, "sentence", 0.7))
    video_path = write_video_file(tmp_path / "video.mp4", create_face_image(170), speech)
    two_voices = add_noise(concatenate_audio(0.3, "sentence", 1.0, "reply", 0.7))
    write_audio_file(tmp_path / "mono.wav", two_voices, 8_000, "pcm_mulaw")
    (tmp_path / "manifest.csv").write_text(
        f'file,roles\nchat.csv,\n{video_path.name},customer\nmono.wav,"customer,agent"\n'
    )

    output = run_without_torch(
        "-m", "erc_services.cli", "analyze", "--json", "--manifest", tmp_path / "manifest.csv"
    )

    events = list(map(json.loads, output.splitlines()))
    inputs = {event["conversation"]: event["inputs"] for event in events if event["type"] == "emotion"}
    assert inputs == {"chat": ["text"], "video": ["text", "voice", "face"], "mono": ["text"]}
    assert "speaker-2" in {event.get("speaker") for event in events}


def test_the_servers_import_and_load_every_model(run_without_torch):
    run_without_torch("-c", SERVER_SCRIPT)
