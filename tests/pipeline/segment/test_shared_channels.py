import pytest

from erc_stream.errors import InputError
from erc_stream.records.chunks import validate_chunk
from erc_stream.records.segments import UtteranceSegment
from tests.pipeline.segment.driver import run_stage
from tests.support.audio import add_noise, concatenate_audio, create_audio_chunks, interleave_chunks
from tests.support.output_filters import filter_by_type

THANKS = add_noise(concatenate_audio(0.3, "thank-you", 0.8))
ROLES = ("agent", "customer")


def get_settings(chunks):
    return [(s.role, s.shared_roles, s.language) for s in filter_by_type(UtteranceSegment, run_stage(chunks))]


def test_two_roles_override_role_until_a_chunk_has_a_role_alone():
    chunks = [
        *create_audio_chunks(THANKS, role="customer", roles=ROLES, language="pt-BR"),
        *create_audio_chunks(THANKS, role=None, start_seconds=2),
        *create_audio_chunks(THANKS, role="customer", start_seconds=4, language="auto"),
    ]
    assert get_settings(chunks) == [
        ("unknown", ROLES, "pt"),
        ("unknown", ROLES, "pt"),
        ("customer", None, None),
    ]


@pytest.mark.parametrize(
    ("roles", "expected_shared_roles"), [(ROLES, ROLES), ((None, None), ()), (("customer", None), None)]
)
def test_copied_channels_are_one_channel_with_their_roles(roles, expected_shared_roles):
    tracks = [create_audio_chunks(THANKS, f"channel-{index}", role) for index, role in enumerate(roles)]
    assert get_settings(interleave_chunks(*tracks)) == [("unknown", expected_shared_roles, None)]


def test_one_role_in_roles_is_refused():
    with pytest.raises(InputError, match="as `role`"):
        validate_chunk({"type": "text", "conversation": "call", "text": "Hello", "roles": ["agent"]})
