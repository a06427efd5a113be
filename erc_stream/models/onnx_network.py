"""Open the network of a voice, face or speaker bundle on ONNX Runtime."""

import msgspec
from onnxruntime import InferenceSession

from erc_stream.inference.onnx.session import open_session
from erc_stream.inference.onnx.traced_network import NETWORK_FILE, get_or_trace_network
from erc_stream.models.bundle import Bundle, BundleFormat


def open_network_session[Config: msgspec.Struct](
    bundle_format: BundleFormat[Config], bundle: Bundle[Config], exporter_name: str
) -> InferenceSession:
    """Return a session of the network of `bundle`, which is exported on first use.

    Args:
        bundle_format: The format of `bundle`.
        bundle: The network's config, labels and weights.
        exporter_name: `package.module:function`, which writes `NETWORK_FILE`.
    """
    key_parts = bundle_format.read_network_identity(bundle, bundle.config)
    directory = get_or_trace_network(bundle_format.kind, exporter_name, bundle, key_parts)
    return open_session(directory / NETWORK_FILE)
