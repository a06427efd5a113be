"""The padded encoder and the static decoder against transformers' forward pass, on a small random model."""

import copy
import json
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from transformers import WhisperConfig, WhisperFeatureExtractor, WhisperForConditionalGeneration

from erc_stream.inference.devices import pick_device
from erc_stream.models.asr.whisper.checkpoint import WhisperCheckpoint
from erc_stream.models.asr.whisper.exact_window import ExactWindow
from erc_stream.models.asr.whisper.mel import SAMPLES_PER_POSITION
from erc_stream.models.asr.whisper.torch_backend import TorchWhisperBackend, choose_decoder_buckets
from erc_stream.models.asr.whisper.torch_model import TorchWhisperModel
from erc_stream.records.segments import MAX_SEGMENT_SECONDS, SAMPLE_RATE

WIDTH, VOCABULARY_SIZE, LAST_LAYER = 32, 64, 2
SUPPRESSED_TOKENS = list(range(0, VOCABULARY_SIZE, 2))
DEVICE = pick_device()
TOLERANCE = 2e-4 if DEVICE == "cpu" else 0.05
DTYPE = torch.float32 if DEVICE == "cpu" else torch.float16


def trace_step(step):
    """A substitute for a CUDA graph: record the operators of the first call, and then run only those.

    As in a graph, Python values are frozen and tensors are held by reference. Reading a tensor's value fails.
    """
    get_trace = cache(lambda: make_fx(step)())
    return lambda: get_trace()()


@pytest.fixture(scope="module")
def reference():
    torch.manual_seed(0)
    sizes = {"layers": LAST_LAYER, "attention_heads": 2, "ffn_dim": 2 * WIDTH}
    config = WhisperConfig(
        d_model=WIDTH,
        vocab_size=VOCABULARY_SIZE,
        **{f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in sizes.items()},
        **{f"{name}_token_id": 1 for name in ("pad", "bos", "eos", "decoder_start")},
    )
    model = WhisperForConditionalGeneration(config).eval().requires_grad_(False)
    for weight in model.parameters():  # the default biases are zero, and the default attention is uniform
        weight.add_(0.15 * torch.randn_like(weight))
    return model


@pytest.fixture(scope="module")
def model_directory(reference, tmp_path_factory):
    directory = tmp_path_factory.mktemp("whisper")
    reference.save_pretrained(directory)
    tokens = {"begin_suppress_tokens": [], "eos_token_id": 1, "no_timestamps_token_id": 3}
    (directory / "generation_config.json").write_text(
        json.dumps(tokens | {"suppress_tokens": SUPPRESSED_TOKENS})
    )
    return directory


@pytest.fixture(scope="module")
def backend(model_directory):
    """With CUDA graphs on a GPU, and otherwise with traces."""
    capture = trace_step if DEVICE == "cpu" else None
    return TorchWhisperBackend(WhisperCheckpoint(model_directory), DEVICE, capture=capture)


@pytest.fixture(scope="module")
def pooled_checkpoint(model_directory):
    checkpoint = WhisperCheckpoint(model_directory)
    checkpoint.pooling_layer = 1
    return checkpoint


def create_windows(*sample_counts):
    generator = np.random.default_rng(0)
    return [
        ExactWindow().pad_waveform(generator.uniform(-1, 1, count).astype(np.float32) / 10**index)
        for index, count in enumerate(sample_counts)
    ]


def create_states(*lengths):
    generator = torch.Generator().manual_seed(sum(lengths))
    return [torch.randn(length, WIDTH, generator=generator).to(DEVICE, DTYPE) for length in lengths]


def assert_close(actual, expected):
    torch.testing.assert_close(actual.float().cpu(), expected.float().cpu(), atol=TOLERANCE, rtol=TOLERANCE)


def check_decoding(backend, reference, states, token_counts, max_length=20):
    """Append random tokens, `token_counts` for each of `states`, and compare every step with `reference`."""
    generator = torch.Generator().manual_seed(0)
    tokens = [torch.randint(VOCABULARY_SIZE, (count,), generator=generator) for count in token_counts]
    expected_logits = [
        reference(encoder_outputs=(one.float().cpu()[None],), decoder_input_ids=ids[None]).logits[0]
        for one, ids in zip(states, tokens, strict=True)
    ]
    with backend.start_decoding(states, max_length) as session:
        for position in range(max(token_counts)):
            indices = list(session.active_indices)
            session.step([int(tokens[index][position]) for index in indices])
            expected = torch.stack([expected_logits[index][position] for index in indices])
            assert_close(session.compute_logits(), expected)
            session.compute_logits().fill_(torch.nan)  # the caller may modify them
            expected[:, SUPPRESSED_TOKENS] = -torch.inf
            for row, (token, value) in zip(expected.log_softmax(1), session.select_tokens(), strict=True):
                assert [value, value] == pytest.approx([float(row[token]), float(row.max())], abs=TOLERANCE)
            for index in indices:
                if token_counts[index] == position + 1:
                    session.drop_sequence(index)
        assert not session.active_indices


def test_a_padded_batch_has_the_states_of_transformers_on_each_exact_window(backend, reference):
    windows = create_windows(41_000, 1_000, 9_999)

    outputs = backend.encode(windows, [[1, LAST_LAYER]] * len(windows))

    for window, (middle_states, last_states) in zip(windows, outputs, strict=True):
        encoder, length = copy.deepcopy(reference.model.encoder), len(window) // SAMPLES_PER_POSITION
        encoder.config.max_source_positions = length
        encoder.embed_positions = torch.nn.Embedding.from_pretrained(encoder.embed_positions.weight[:length])
        features = WhisperFeatureExtractor()(
            window, sampling_rate=SAMPLE_RATE, max_length=len(window), return_tensors="pt"
        ).input_features
        expected = encoder(features, output_hidden_states=True)
        assert_close(middle_states, expected.hidden_states[1][0])
        assert_close(last_states, expected.last_hidden_state[0])


def test_padding_does_not_reach_pooled_states_of_an_odd_or_even_window(pooled_checkpoint):
    windows = create_windows(31 * SAMPLES_PER_POSITION, 8 * SAMPLES_PER_POSITION)
    unpadded_model = TorchWhisperModel(pooled_checkpoint, "cpu", torch.float32)

    outputs = TorchWhisperBackend(pooled_checkpoint, DEVICE, encoder_only=True).encode(windows, [[2], [2]])

    assert [len(states) for [states] in outputs] == [20, 9]
    for window, [states] in zip(windows, outputs, strict=True):
        assert_close(states, unpadded_model.encode([window], [[2]])[0][0])


def test_the_logits_are_those_of_transformers_while_sequences_finish_in_any_order(backend, reference):
    """The batch goes from 8 rows to 4 and to 1. The second batch replays the first one's steps."""
    check_decoding(backend, reference, create_states(128, 1, 40, 7, 90), [9, 2, 6, 1, 4])
    check_decoding(backend, reference, create_states(3, 100, 9, 60, 1, 2), [3, 5, 1, 1, 1, 2])


def test_a_window_with_a_long_silent_tail_and_a_long_text_fit_the_cache(backend, reference):
    check_decoding(backend, reference, create_states(1505), [150], max_length=150)


def test_a_batch_of_nan_changes_neither_its_other_rows_nor_the_next_batch(backend, reference):
    states = create_states(50, 50, 50)
    states[1].fill_(torch.nan)
    with backend.start_decoding(states, 20) as session:
        for _ in range(10):
            session.step([1, 1, 1])
        assert [np.isfinite(value) for _, value in session.select_tokens()] == [True, False, True]

    check_decoding(backend, reference, create_states(5, 6), [3, 3])


def test_threads_take_turns_with_the_cache_also_after_an_exception(backend, reference):
    with pytest.raises(KeyError), backend.start_decoding(create_states(5), 20):
        raise KeyError

    with ThreadPoolExecutor(3) as pool:
        batches = [create_states(length, 6) for length in range(1, 7)]
        list(pool.map(lambda states: check_decoding(backend, reference, states, [8, 8]), batches))


@pytest.mark.parametrize(("lengths", "max_length"), [([1] * 97, 20), ([1537], 20), ([1], 449)])
def test_a_batch_that_exceeds_the_cache_is_refused(backend, lengths, max_length):
    states = create_states(*lengths)
    with pytest.raises(ValueError, match="exceeds the decoder's"), backend.start_decoding(states, max_length):
        pass


def test_the_warm_up_covers_the_shape_of_every_segment(pooled_checkpoint, monkeypatch):
    shapes = []
    monkeypatch.setattr(TorchWhisperModel, "encode", lambda *arguments: shapes.append(arguments[-1]))
    backend = TorchWhisperBackend(pooled_checkpoint, "cpu", encoder_only=True)
    backend.warm_up_encoder()
    warm_shapes = set(shapes)

    for seconds in np.linspace(0.1, MAX_SEGMENT_SECONDS + 0.6, 30):  # each of three splits adds 0.2 s
        windows = create_windows(int(seconds * SAMPLE_RATE))
        for row_count in range(1, backend.max_batch_size + 1):
            backend.encode(windows * row_count, [[1]] * row_count)

    assert set(shapes) == warm_shapes


@pytest.mark.parametrize(("memory_bytes", "expected"), [(80e9, 96), (8e9, 16), (1e9, 8)])
def test_a_smaller_gpu_gets_smaller_batches(checkpoint, memory_bytes, expected):
    assert choose_decoder_buckets(checkpoint, 448, memory_bytes).row_counts[-1] == expected
