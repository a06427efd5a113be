import subprocess
import sys


def test_a_missing_file_is_reported_without_importing_the_engine(tmp_path):
    arguments = ["-X", "importtime", "-m", "erc_services.cli", "backtest", "default", tmp_path / "missing"]
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)

    assert result.returncode == 1
    assert "missing: no such file" in result.stderr
    assert " erc_stream.sources.file_set\n" in result.stderr
    assert " erc_stream.engine\n" not in result.stderr
