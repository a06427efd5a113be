import csv
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from tokenizers import Tokenizer
from tokenizers.models import Unigram
from tokenizers.processors import TemplateProcessing

from erc_stream.inference.model_cache import fetch_model
from erc_stream.models.text_encoder.subwords import load_subword_tokenizer

CORPUS_PATH = Path(__file__).parents[3] / "corpora/service/train.csv"
SPECIAL_TOKENS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]


@pytest.fixture(scope="module")
def assert_ids_match():
    path = fetch_model("intfloat/multilingual-e5-base") / "tokenizer.json"
    tokenizer, reference = load_subword_tokenizer(path), Tokenizer.from_file(str(path))
    reference.encode_special_tokens = True
    assert tokenizer.unknown_id == reference.token_to_id("<unk>")

    def compare_ids(text):
        assert tokenizer.encode(text) == reference.encode(text).ids

    return compare_ids


def test_unigram_ids_equal_those_of_the_library_on_conversations(assert_ids_match):
    with CORPUS_PATH.open(encoding="utf-8", newline="") as file:
        for row in list(csv.DictReader(file))[::20]:
            assert_ids_match(row["text"])


@given(
    st.lists(
        st.text(max_size=4) | st.sampled_from([" ", "aaa", "...", "💩💩", "ção", "退款", "<b>", "</", "s>"])
    )
)
def test_unigram_ids_equal_those_of_the_library_on_any_text(assert_ids_match, parts):
    assume(not any(name in "".join(parts) for name in SPECIAL_TOKENS))
    assert_ids_match("".join(parts))


@pytest.mark.parametrize("added_tokens", [[], ["ACME"]])
def test_a_special_tokens_name_is_ordinary_text_in_any_unigram_vocabulary(tmp_path, added_tokens):
    characters = sorted({*"".join(SPECIAL_TOKENS)})
    pieces = [(name, 0.0) for name in SPECIAL_TOKENS] + [(character, -5.0) for character in characters]
    reference = Tokenizer(Unigram(pieces, SPECIAL_TOKENS.index("<unk>")))
    reference.add_special_tokens([*SPECIAL_TOKENS, "<extra>"])
    reference.add_tokens(added_tokens)
    reference.post_processor = TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)])
    reference.save(str(tmp_path / "tokenizer.json"))

    tokenizer = load_subword_tokenizer(tmp_path / "tokenizer.json")

    for name in SPECIAL_TOKENS:
        assert tokenizer.encode(name) == [0, *map(reference.token_to_id, name), 2]
    assert tokenizer.encode("ask?ACME") == reference.encode("ask?ACME").ids
