import json

import jsonschema
import numpy as np
import pytest

from erc_stream import AudioChunk, InputError, TextChunk
from erc_stream.records.chunks import decode_chunk, validate_chunk
from erc_stream.records.schemas import render_schemas
from tests.support.paths import REPOSITORY_ROOT

SCHEMAS = REPOSITORY_ROOT / "schemas"
AUDIO = {
    "type": "audio",
    "conversation": "c",
    "speaker": "caller",
    "start": 1,
    "encoding": "mulaw",
    "rate": 8000,
    "data": "/38AgOc=",
}


def test_the_committed_schemas_are_current():
    assert {path.name: path.read_bytes() for path in SCHEMAS.iterdir()} == render_schemas(), (
        "run make schemas"
    )


def test_unknown_fields_are_ignored_by_the_decoder_and_the_schema():
    sent = AUDIO | {"vendor": {"x": 1}, "tags": {"queue": "billing"}}
    jsonschema.validate(sent, json.loads((SCHEMAS / "chunk.schema.json").read_text()))
    chunk = decode_chunk(json.dumps(sent))
    assert (chunk.data, chunk.duration, chunk.tags) == (
        b"\xff\x7f\x00\x80\xe7",
        5 / 8000,
        {"queue": "billing"},
    )


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"role": "my pin is 4111"}, "role"),
        ({"type": "4111"}, "type"),
        ({"encoding": "4111"}, "encoding"),
        ({"rate": 4111}, "rate"),
        ({"start": -4111}, "start"),
        ({"data": "4111!"}, "data"),
        ({"encoding": "pcm16"}, "even number"),
        ({"conversation": ""}, "conversation"),
        ({"type": "text", "text": "4111" * 6_000}, "text"),
        ({"type": "text", "text": "4111", "end": 0.5}, "end"),
    ],
)
def test_an_error_names_the_field_and_never_its_value(change, named):
    with pytest.raises(InputError, match=named) as raised:
        decode_chunk(json.dumps(AUDIO | change))
    assert "4111" not in str(raised.value)


@pytest.mark.parametrize(
    "raw",
    [b"", b"[]", b'{"type":"text","conversation":"c","text":"\xff"}', b'{"x":' + b"[" * 100_000],
    ids=["empty", "list", "not UTF-8", "deep"],
)
def test_what_is_no_chunk_is_an_input_error(raw):
    with pytest.raises(InputError, match="not a valid chunk"):
        decode_chunk(raw)


def test_chunks_built_in_python_are_checked_too():
    assert validate_chunk(TextChunk(conversation="c", text="a", start=np.float32(2))).start == 2
    with pytest.raises(InputError, match="role"):
        validate_chunk(TextChunk(conversation="c", text="a", role="Agent"))
    with pytest.raises(InputError, match="ndarray"):
        validate_chunk(
            AudioChunk(conversation="c", speaker="s", start=0, encoding="pcm16", rate=8000, data=np.zeros(4))
        )
