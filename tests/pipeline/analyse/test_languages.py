import pytest
from hypothesis import given
from hypothesis import strategies as st

from erc_stream import CauseEvent, EmotionEvent, StatusEvent, TurnEvent
from erc_stream.text.language_identification import detect_language
from tests.support.output_filters import filter_by_type

SPANISH = "Esto es una vergüenza, llevo tres semanas esperando."
ITALIAN = "Questo è inaccettabile, voglio subito il mio rimborso."


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (SPANISH, "es"),
        ("ESTO ES UN ROBO, QUIERO MI DINERO", "es"),
        ("c'est vraiment inacceptable, je veux parler a un responsable", "fr"),
        ("Das ist eine Frechheit!", "de"),
        ("Ainda não recebi a minha encomenda", "pt"),
        ("Tôi muốn hủy đơn hàng này", "vi"),
        ("Это ужасно!", "ru"),
        ("我的订单3天了还没有到", "zh"),
        ("لم أستلم طلبي حتى الآن", "ar"),
        ("मेरा ऑर्डर अभी तक नहीं आया", "hi"),
    ],
)
def test_other_languages_are_detected(text, expected):
    assert detect_language(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "No.",
        "no no no no no",
        "Giuseppe Antonio Rossi Bianchi",
        "maria de los angeles garcia lopez",
        "Johannes van der Berg van den Heuvel",
        "Rue de la Paix 12, Paris",
        "My name is 王小明",
        "Нина Иванова",
        "plz halp my acount iz blokd",
        "I has problem in internet since three day",
        "cancel order, no refund, bad service",
        "K, B, B, T, T, Q, R, R, R, X, D, D.",
        "[redacted] [redacted] jose.perez@correo.es",
        "Gracias, that is very kind of you",
        "😡😡😡 !!!",
    ],
)
def test_short_turns_names_typos_and_informal_english_are_not_another_language(text):
    assert detect_language(text) in ("en", None)


@given(st.text(max_size=60))
def test_any_text_has_a_result(text):
    assert (detect_language(text) or "en").isalpha()


def test_a_speaker_is_reported_once_and_labelled_only_in_a_supported_language(engine):
    turns = [
        ("ana", ITALIAN),
        ("bob", "How dare you!"),
        ("ana", "Sì, certo."),
        ("ana", "That is ridiculous!"),
        ("ana", ITALIAN),
        *[("ana", "I want my money back.")] * 3,
        ("ana", "Okay."),
    ]
    chunks = [{"type": "text", "conversation": "c", "speaker": name, "text": text} for name, text in turns]
    events = list(engine.process(chunks))
    statuses = [(event.code, event.speaker) for event in filter_by_type(StatusEvent, events)]
    assert statuses == [("not_english", "ana"), ("english_resumed", "ana")]
    assert [event.text for event in filter_by_type(TurnEvent, events)] == [text for _, text in turns]
    assert {event.turn for event in filter_by_type(EmotionEvent | CauseEvent, events)} == {2, 4, 6, 7, 8, 9}


def list_turn_languages(engine, texts, **fields):
    chunks = [{"type": "text", "conversation": "c", "text": text, **fields} for text in texts]
    return [event.language for event in filter_by_type(TurnEvent, list(engine.process(chunks)))]


def test_short_turns_keep_their_speakers_language_and_a_switch_is_followed(engine):
    texts = ["Hola, buenos días", SPANISH, "No.", "OK", "Can we do this in English please?", "No."]
    assert list_turn_languages(engine, texts) == ["es", "es", "es", "es", "en", "en"]


def test_a_declared_language_skips_detection(engine):
    assert list_turn_languages(engine, ["No.", SPANISH], language="pt-BR") == ["pt", "pt"]
