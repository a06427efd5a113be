import subprocess
import sys

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from erc_services.cli.main import app


def test_help_imports_no_heavy_library():
    script = "import sys, erc_services.cli.main as m; m.app(['serve', '--help'], standalone_mode=False)"
    result = subprocess.run(
        [sys.executable, "-c", f"{script}; print(*sys.modules, file=sys.stderr)"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "--redact-kinds" in result.stdout
    assert not {"torch", "numpy", "transformers", "faust", "av", "aiohttp"} & set(result.stderr.split())


@pytest.mark.parametrize("name", get_command(app).commands)
def test_each_command_has_help_and_unique_flags_and_variables(name):
    parameters = get_command(app).commands[name].params
    flags = [flag for parameter in parameters for flag in parameter.opts]
    variables = [parameter.envvar for parameter in parameters if parameter.envvar]

    assert CliRunner().invoke(app, [name, "--help"]).exit_code == 0
    assert (len(set(flags)), len(set(variables))) == (len(flags), len(variables))
