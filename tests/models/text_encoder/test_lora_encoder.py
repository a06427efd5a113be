import pytest
import torch
from transformers import AutoTokenizer

from erc_stream.errors import ModelError
from erc_stream.inference.model_cache import fetch_model
from erc_stream.models.config import EncoderConfig
from erc_stream.models.text_encoder.centering import center_activations
from erc_stream.models.text_encoder.lora_encoder import LoraTextEncoder
from tests.training.sample_corpora import SMALL_ENCODER

TEXTS = ["No.", "That fee can't be refunded.", "Why not? " * 30]


@pytest.fixture
def encoder():
    with torch.no_grad():
        yield LoraTextEncoder(EncoderConfig(base=SMALL_ENCODER))


def test_turns_that_share_a_row_get_the_vectors_that_transformers_gives_each_alone(encoder):
    tokenize = AutoTokenizer.from_pretrained(fetch_model(SMALL_ENCODER))
    alone = [encoder.model(**tokenize(text, return_tensors="pt")).last_hidden_state[0] for text in TEXTS]
    expected = torch.stack([states.mean(dim=0) for states in alone])
    torch.testing.assert_close(encoder(TEXTS), expected, atol=1e-4, rtol=0)


def test_merging_and_centering_change_no_vector(encoder):
    torch.manual_seed(0)
    encoder.load_adapters(
        {name: 0.02 * torch.randn_like(w) for name, w in encoder.get_adapter_weights().items()}
    )
    before = encoder(TEXTS)
    encoder.merge_adapters()
    center_activations(encoder)
    torch.testing.assert_close(encoder(TEXTS), before, atol=1e-4, rtol=0)


def test_adapters_of_another_shape_are_refused(encoder):
    with pytest.raises(ModelError, match="do not fit"):
        encoder.load_adapters({name: weight[:1] for name, weight in encoder.get_adapter_weights().items()})
