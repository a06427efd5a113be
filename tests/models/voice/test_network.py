import numpy as np
import torch

from erc_stream.config import SHIPPED_VOICE_BUNDLE
from erc_stream.models.voice.classifier import VoiceModel
from erc_stream.models.voice.config import VOICE_BUNDLE
from erc_stream.models.voice.head import pool_frames
from erc_stream.models.voice.network import VoiceNetwork


@torch.no_grad()
def test_a_padded_batch_and_the_onnx_graph_equal_the_unpadded_head():
    bundle, rng = VOICE_BUNDLE.read_metadata(SHIPPED_VOICE_BUNDLE), np.random.default_rng(0)
    network = VoiceNetwork(bundle).eval()
    states = [rng.normal(size=(count, bundle.config.size)).astype(np.float32) for count in (35, 121, 40, 58)]
    expected = [network.head(pool_frames(torch.tensor(one))[None])[0].log_softmax(dim=0) for one in states]

    too_short, *served = VoiceModel(SHIPPED_VOICE_BUNDLE, "cpu").classify_utterances([states[0][1:], *states])

    assert too_short is None
    np.testing.assert_allclose(served, torch.stack(expected), atol=1e-3)
    np.testing.assert_allclose(network.classify_utterances(states), torch.stack(expected), atol=1e-3)
