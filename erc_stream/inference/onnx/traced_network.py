"""The cache of the graphs that `tracing` exports. A cache hit imports no torch."""

from collections.abc import Iterable
from functools import partial
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path

from erc_stream.inference.build_process import run_in_subprocess
from erc_stream.inference.model_cache import get_or_build_artifact

NETWORK_FILE = "network.onnx"


def get_or_trace_network(kind: str, exporter_name: str, bundle: object, key_parts: Iterable[bytes]) -> Path:
    """Return the cache directory of a network's ONNX files, and export them on a cache miss.

    The key covers the source files in the exporter's package, so a change of the torch code is never stale.

    Args:
        kind: The prefix of the directory's name.
        exporter_name: `package.module:function`, which is called with `bundle` and the output directory.
        bundle: The exporter's first argument.
        key_parts: All of `bundle` that the network depends on.
    """
    spec = find_spec(exporter_name.partition(":")[0])
    assert spec and spec.origin
    source_paths = [*sorted(Path(spec.origin).parent.glob("*.py")), Path(__file__).with_name("tracing.py")]
    digest = sha256()
    for part in (*key_parts, *map(Path.read_bytes, source_paths)):
        digest.update(part)
    return get_or_build_artifact(
        f"{kind}-float32-{digest.hexdigest()[:16]}", partial(run_in_subprocess, exporter_name, bundle)
    )
