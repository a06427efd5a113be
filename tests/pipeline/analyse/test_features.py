"""Voice and face through both stages, with a small untrained predictor that has inputs for them."""

import pytest
from msgspec.structs import replace

from erc_stream import EmotionEvent, EndChunk, ModelError, TextChunk, TurnEvent, VideoChunk
from erc_stream.config import SHIPPED_FACE_BUNDLE, SHIPPED_VOICE_BUNDLE, AnalyseConfig
from erc_stream.models.face.classifier import ExpressionClassifier
from erc_stream.models.voice.classifier import VoiceModel
from erc_stream.pipeline.analyse.features import FeatureExtractor
from erc_stream.pipeline.analyse.loading import AnalyseStageLoader
from erc_stream.pipeline.analyse.stage import AnalyseStage
from erc_stream.pipeline.segment.inputs import Arrival
from erc_stream.pipeline.segment.stage import SegmentStage
from erc_stream.records.segments import UtteranceSegment
from tests.support.audio import add_noise, concatenate_audio, create_audio_chunks, interleave_chunks
from tests.support.faces import create_face_image, encode_image
from tests.support.models import RecordingRecognizer, create_predictor
from tests.support.output_filters import filter_by_type, get_status_codes

THANKS = add_noise(concatenate_audio(0.5, "thank-you", 0.7))
SUPPLIED_TEXT = TextChunk(conversation="call", speaker="caller", text="Much obliged.", start=0.5, end=1.1)


def create_loader(recognizer=None, predictor=None, **config):
    config = AnalyseConfig(device="cpu", **config)
    return AnalyseStageLoader(config, predictor=predictor or create_predictor(), recognizer=recognizer)


@pytest.fixture(scope="module")
def stage(recognizer):
    return create_loader(recognizer).load_stage()


def create_video_chunks(role):
    frame = encode_image(create_face_image(100))
    return [VideoChunk(conversation="call", speaker="caller", role=role, start=0.75, data=frame)]


def segment_chunks(chunks):
    stage, arrivals = SegmentStage(), map(Arrival, [*chunks, EndChunk(conversation="call")])
    [(_, segments)] = stage([(stage.create_state("call", 1), list(arrivals))])
    return segments


def run_stage(stage, segments, speculative=()):
    [(_, outputs)] = stage([(stage.create_state("call", 1), segments)], speculative)
    return outputs


def get_modalities(events):
    return [event.inputs for event in filter_by_type(EmotionEvent, events)]


@pytest.mark.parametrize("role", ["customer", "participant"])
def test_a_customers_turn_has_text_voice_and_face(stage, role):
    chunks = interleave_chunks(create_audio_chunks(THANKS, role=role), create_video_chunks(role))
    assert get_modalities(run_stage(stage, segment_chunks(chunks))) == [("text", "voice", "face")]


@pytest.mark.parametrize(("role", "expected"), [("agent", []), ("unknown", [("text",)])])
def test_other_roles_reach_no_voice_or_face_model_even_if_the_segment_has_media(recognizer, role, expected):
    chunks = interleave_chunks(create_audio_chunks(THANKS), create_video_chunks("customer"))
    utterance, end = segment_chunks(chunks)
    recorder, face_calls = RecordingRecognizer(recognizer), []
    extractor = FeatureExtractor(recorder, VoiceModel(SHIPPED_VOICE_BUNDLE, "cpu"), face_calls.append)

    events = run_stage(AnalyseStage(create_predictor(), extractor), [replace(utterance, role=role), end])

    assert [turn.text for turn in filter_by_type(TurnEvent, events)] == ["Thank you."]
    assert get_modalities(events) == expected
    assert ([request.encoder_head for request, _ in recorder.calls], face_calls) == ([None], [])


def test_a_mix_on_both_channels_has_no_voice_emotion(stage):
    mix = add_noise(concatenate_audio(0.5, "sentence", 0.7))
    chunks = interleave_chunks(create_audio_chunks(mix), create_audio_chunks(mix, "desk", "agent"))
    events = run_stage(stage, segment_chunks(chunks))
    assert (get_status_codes(events), get_modalities(events)) == (["channels_copied"], [("text",)])


@pytest.mark.parametrize(("role", "expected_equal"), [("agent", True), ("customer", False)])
def test_an_agents_tone_changes_no_event(stage, role, expected_equal):
    refusal = TextChunk(conversation="call", speaker="desk", text="No refund.", start=0.2, end=3.0)
    answer = TextChunk(conversation="call", speaker="caller", role="customer", text="Why?", start=4, end=5)
    results = []
    for clip in ("sentence", "reply"):
        waveform = add_noise(concatenate_audio(0.2, clip))[:51_200]
        chunks = create_audio_chunks(waveform, "desk", role, transcribe=False)
        results.append(run_stage(stage, segment_chunks([*chunks, refusal, answer])))
    assert (results[0] == results[1]) == expected_equal


def test_supplied_text_gets_its_voice_and_skips_decoding(recognizer):
    recorder = RecordingRecognizer(recognizer)
    segments = segment_chunks([*create_audio_chunks(THANKS, transcribe=False), SUPPLIED_TEXT])

    events = run_stage(create_loader(recorder).load_stage_for_segments(segments), segments)

    [emotion] = filter_by_type(EmotionEvent, events)
    assert (emotion.text, emotion.inputs) == ("Much obliged.", ("text", "voice"))
    assert [(request.decode_text, result.text) for request, result in recorder.calls] == [(False, "")]


def test_a_speculative_transcription_replaces_asr_only_for_the_same_audio_and_role(recognizer):
    recorder = RecordingRecognizer(recognizer)
    stage = create_loader(recorder, face_bundle=None).load_stage()
    utterance, end = segments = segment_chunks(create_audio_chunks(THANKS))
    expected, speculative = run_stage(stage, segments), [stage.transcribe_speculatively(utterance)]
    recorder.calls.clear()

    assert run_stage(stage, segments, speculative) == expected
    assert recorder.calls == []
    run_stage(stage, segments)
    run_stage(stage, [replace(utterance, role="agent"), end], speculative)
    run_stage(stage, [replace(utterance, audio=utterance.audio[2:]), end], speculative)
    assert len(recorder.calls) == 3


@pytest.mark.parametrize(("has_media", "size"), [(True, 0), (False, 6)], ids=["text model", "transcript"])
def test_models_that_the_predictor_or_the_segments_do_not_need_are_not_loaded(tmp_path, has_media, size):
    media = [*create_audio_chunks(THANKS, transcribe=False), *create_video_chunks("customer")]
    segments = segment_chunks([*(media if has_media else []), SUPPLIED_TEXT])
    assert bool(segments[0].audio) == bool(segments[0].frames) == has_media
    unloadable = {"whisper": str(tmp_path), "voice_bundle": tmp_path, "face_bundle": tmp_path}
    loader = create_loader(predictor=create_predictor(size, size), **unloadable)

    assert get_modalities(run_stage(loader.load_stage_for_segments(segments), segments)) == [("text",)]


def test_a_turn_whose_voice_or_face_fails_keeps_its_text(recognizer, caplog):
    classifier = ExpressionClassifier(SHIPPED_FACE_BUNDLE, "cpu")

    def classify_faces(turns):
        if (b"invalid",) in turns:
            raise ValueError("invalid frame")
        return classifier(turns)

    fields = {
        "conversation": "call",
        "epoch": 1,
        "speaker": "caller",
        "role": "customer",
        "start": 0,
        "end": 1,
    }
    frames = segment_chunks([*create_video_chunks("customer"), *create_audio_chunks(THANKS)])[0].frames
    segments = [
        UtteranceSegment(**fields, number=1, text="one", audio=b"odd", frames=(b"invalid",)),
        UtteranceSegment(**fields, number=2, text="two", frames=frames),
    ]
    extractor = FeatureExtractor(recognizer, VoiceModel(SHIPPED_VOICE_BUNDLE, "cpu"), classify_faces)

    events = run_stage(AnalyseStage(create_predictor(), extractor), segments)

    assert get_modalities(events) == [("text",), ("text", "face")]
    assert ["voice" in caplog.messages[0], "face" in caplog.messages[1]] == [True, True]


def test_another_whisper_disables_the_voice_model_with_one_warning(caplog):
    loader, segments = create_loader(whisper="tiny"), segment_chunks(create_audio_chunks(THANKS))
    for _ in range(2):
        assert get_modalities(run_stage(loader.load_stage_for_segments(segments), segments)) == [("text",)]
    assert caplog.messages == [
        'tone of voice is not read: its model needs Whisper "base.en", and --whisper is "tiny"'
    ]


def test_the_voice_model_accepts_a_copy_of_its_whisper_in_a_directory(recognizer, tmp_path):
    for path in recognizer.checkpoint.directory.iterdir():
        (tmp_path / path.name).symlink_to(path)
    segments = segment_chunks(create_audio_chunks(THANKS))
    stage = create_loader(whisper=str(tmp_path)).load_stage()
    assert get_modalities(run_stage(stage, segments)) == [("text", "voice")]


def test_the_voice_variable_disables_the_voice_model(recognizer, monkeypatch):
    monkeypatch.setenv("ERC_VOICE_MODEL", "Off")
    events = run_stage(create_loader(recognizer).load_stage(), segment_chunks(create_audio_chunks(THANKS)))
    assert get_modalities(events) == [("text",)]


def test_a_voice_bundle_of_another_size_is_refused(recognizer):
    with pytest.raises(ModelError, match="takes 5 voice values, and the voice bundle gives 6"):
        create_loader(recognizer, create_predictor(voice_size=5)).load_stage()
