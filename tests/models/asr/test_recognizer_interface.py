import subprocess
import sys


def test_the_interface_imports_no_model_library():
    script = (
        "import sys, erc_stream.models.asr.recognizer; print({'torch', 'onnxruntime'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
