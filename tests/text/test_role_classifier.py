import pytest

from erc_stream.errors import ModelError
from erc_stream.pipeline.analyse.diarization.roles import MIN_LIVE_LOG_ODDS
from erc_stream.text.role_classifier import load_role_classifier


@pytest.mark.parametrize(
    ("agent_text", "customer_text"),
    [
        ("Thanks for holding. May I have your postcode?", "I never got my parcel and I want my money back."),
        ("Gracias por su llamada, ¿me indica su código postal?", "Mi paquete no llegó y quiero mi dinero."),
        ("Obrigado por aguardar, pode confirmar o seu CEP?", "Minha compra não chegou e quero meu dinheiro."),
        ("Danke für Ihre Geduld, nennen Sie mir Ihre Postleitzahl?", "Mein Paket fehlt, ich will mein Geld."),
        (
            "Merci de patienter, quel est votre code postal ?",
            "Je n'ai pas reçu mon colis, je veux mon argent.",
        ),
    ],
)
def test_the_shipped_classifier_tells_the_roles_apart_in_five_languages(agent_text, customer_text):
    classifier = load_role_classifier()
    agent_score, customer_score = map(classifier.score_turn, (agent_text, customer_text))
    assert agent_score > 0 > customer_score
    assert agent_score - customer_score > MIN_LIVE_LOG_ODDS


@pytest.mark.parametrize("text", ["", "4111 1111", "ご注文の番号を教えてください"])
def test_text_with_no_known_word_is_no_evidence(text):
    assert load_role_classifier().score_turn(text) == 0


def test_case_and_punctuation_do_not_matter():
    classifier = load_role_classifier()
    assert classifier.score_turn("I\u2019d like MY refund!") == classifier.score_turn("i'd like my refund")


def test_a_directory_with_no_bundle_is_refused(tmp_path):
    with pytest.raises(ModelError, match="not a role bundle"):
        load_role_classifier(tmp_path)
