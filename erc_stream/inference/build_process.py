"""Run an export in a child process, so that a serving process never holds torch or float32 weights."""

import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from threading import Thread

from erc_stream.errors import ErcError, ModelError, get_first_line

# In the child's output, it precedes the pickled result. Libraries and `sitecustomize` print there too.
_RESULT_MARKER = b"\0erc-stream export result\0"


def run_in_subprocess(function_name: str, *arguments: object) -> None:
    """Call a function in a child process, or in this one if that saves the import of torch.

    `multiprocessing` is not used, since it would run the user's main script again.

    Args:
        function_name: `package.module:function`. Only the process that runs it imports the module.
        arguments: Its picklable arguments.

    Raises:
        ErcError, OSError: The function raised it.
        ModelError: The child process raised another exception, or was killed.
    """
    # In a frozen application or under uWSGI, `sys.executable` is the application itself.
    has_interpreter = Path(sys.executable or "").name.lower().startswith("python")
    if has_interpreter and not _has_torch_with_default_settings():
        _run_parent(function_name, arguments)
        return
    import torch

    with torch.random.fork_rng(devices=[]):  # a seeded program must not depend on the cache's contents
        resolve_name(function_name)(*arguments)


def _has_torch_with_default_settings() -> bool:
    """Other settings would change the export, and every later process would load it from the cache."""
    if sys.modules.get("torch") is None:
        return False
    import torch  # waits for an import that another thread has begun

    return (
        torch.get_default_dtype() == torch.float32
        and torch.get_default_device().type == "cpu"
        and not torch.is_autocast_enabled("cpu")
        and torch.backends.mkldnn.matmul.fp32_precision in ("none", "ieee")  # type: ignore[attr-defined]
    )


def _run_parent(function_name: str, arguments: tuple[object, ...]) -> None:
    """Start the child, write `arguments` to its stdin, and raise the exception that it reports, if any."""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, function_name],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
    ) as process:
        assert process.stdin and process.stdout
        try:
            with suppress(BrokenPipeError):  # the exit status reports it
                pickle.dump(arguments, process.stdin)
                process.stdin.flush()
            output, has_result, serialized_result = process.stdout.read().partition(_RESULT_MARKER)
        except BaseException:
            process.kill()  # before the caller deletes the directory that it writes to
            raise
        finally:
            with suppress(BrokenPipeError):
                process.stdin.close()
    if not has_result:
        raise ModelError(f"the model export {function_name} {_describe_exit(process.returncode, output)}")
    if error := pickle.loads(serialized_result):
        raise error


def _describe_exit(status: int, output: bytes) -> str:
    """Return the cause and the remedy of an exit without a result. `output` is the child's."""
    if sys.platform != "win32" and status == -signal.SIGKILL:
        return f"exited with status {status}: check that 2 GB of memory are free, and start again"
    last_line = output.decode(errors="replace").strip().rpartition("\n")[2] or "no output"
    return f"exited with status {status} ({last_line}): start again, and if it recurs, reinstall torch"


def _exit_with_parent() -> None:
    """Exit when stdin closes. An orphan would write into the directory of the next export."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _run_child(function_name: str) -> None:
    """Read the arguments from stdin, call the function, and write its exception, or None, to stdout."""
    result: Exception | None = None
    try:
        arguments = pickle.load(sys.stdin.buffer)
        Thread(target=_exit_with_parent, daemon=True).start()
        resolve_name(function_name)(*arguments)
    except (ErcError, OSError, ModuleNotFoundError) as error:
        result = error
    except Exception as error:  # unpickling a library's exception would import that library
        reason = f"{type(error).__name__}: {get_first_line(error)}"
        result = ModelError(f"the model export {function_name} failed ({reason})")
    sys.stdout.buffer.write(_RESULT_MARKER + pickle.dumps(result))
    sys.stdout.buffer.flush()
    os._exit(0)  # finalizing torch only takes time


if __name__ == "__main__":
    _run_child(sys.argv[1])
