import os
import subprocess
import sys


def test_onnx_runtimes_telemetry_is_off_before_it_can_be_imported():
    facts = "os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules"
    script = f"import os, sys, erc_stream; print({facts})"
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "1 False\n"
