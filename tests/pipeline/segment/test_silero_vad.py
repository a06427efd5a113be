from importlib.metadata import distribution

import numpy as np
import onnx
import onnxruntime
import pytest

from erc_stream.media.audio import to_samples
from erc_stream.pipeline.segment.silero_vad import GRAPH_PATH, SileroVad
from tests.support.audio import add_noise, concatenate_audio, create_music


@pytest.mark.parametrize(("before", "after"), [(0.2, 0.2), (3, 0.2), (0.2, 3), (3, 3)])
def test_evaluating_only_the_edges_gives_the_same_bounds_as_evaluating_every_window(before, after):
    lead, trail = (create_music(seconds) if seconds > 1 else seconds for seconds in (before, after))
    samples = to_samples(add_noise(concatenate_audio(lead, "monologue", trail)))
    bounds = SileroVad()(samples)
    assert bounds[0] == pytest.approx(before, abs=0.2)
    assert bounds == pytest.approx(SileroVad(edge_window_count=len(samples))(samples), abs=0.1)


@pytest.mark.parametrize("window_count", [2, 27, 150])
def test_the_probabilities_equal_those_of_the_published_graph(window_count):
    waveform = add_noise(concatenate_audio("sentence", create_music(1), "reply"))
    windows = np.lib.stride_tricks.sliding_window_view(waveform, 576)[::512][:window_count].copy()
    path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k_sequence.onnx")
    zeros = np.zeros((1, 1, 128), np.float32)
    [expected] = onnxruntime.InferenceSession(str(path)).run(
        ["speech_probs"], {"input": windows, "h": zeros, "c": zeros}
    )
    vad = SileroVad()
    probabilities, state = vad.compute_probabilities(windows[: window_count // 2])
    probabilities += vad.compute_probabilities(windows[window_count // 2 :], state)[0]
    assert probabilities == pytest.approx(expected.tolist(), abs=1e-4)


@pytest.mark.parametrize("parts", [("no", 1), (0.2, "thank-you", 0.6, "no"), (1, "sentence", 0.4), (1,)])
def test_stopping_early_changes_only_an_end_that_is_past_the_sufficient_end(parts):
    samples, vad = to_samples(add_noise(concatenate_audio(*parts))), SileroVad()
    expected = vad(samples)
    for sufficient_end in np.arange(0, len(samples) / 16_000, 0.21):
        bounds = vad(samples, sufficient_end)
        assert bounds == expected or (bounds[0] == expected[0] and sufficient_end <= bounds[1] < expected[1])


def test_the_binary_graph_matches_its_text_source():
    source = onnx.parser.parse_model(GRAPH_PATH.with_suffix(".onnxtxt").read_text())
    assert onnx.load(GRAPH_PATH, load_external_data=False) == source
