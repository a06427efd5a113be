import numpy as np
import pytest
from scipy.cluster.hierarchy import linkage
from scipy.stats import binom

from erc_services.history.insights.clustering import Dendrogram, compute_merges
from erc_services.history.insights.encoder import SentenceEncoder, normalize_vectors
from erc_services.history.insights.grouping import TextGroups
from erc_services.history.insights.labels import MAX_LABEL_LENGTH
from erc_services.history.insights.trends import detect_trends
from tests.support.causes import LANGUAGES, TOPICS, list_wordings


def create_vectors(seed, row_count, center_count, noise):
    generator = np.random.default_rng(seed)
    center_ids = generator.integers(center_count, size=row_count)
    vectors = generator.normal(size=(center_count, 128))[center_ids]
    vectors += noise * generator.normal(size=vectors.shape)
    return normalize_vectors(vectors.astype(np.float32)), center_ids


def list_groups(texts):
    return [group.rows.tolist() for group in TextGroups(SentenceEncoder(), texts).groups]


def get_label(*texts):
    text_groups = TextGroups(SentenceEncoder(), texts)
    return text_groups.describe_group(text_groups.groups[0])[0]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("noise", [0, 1.5], ids=["duplicates", "distinct"])
def test_merges_equal_those_of_scipy(seed, noise):
    vectors, _ = create_vectors(seed, 150, 8, noise)
    expected = 1 - linkage(vectors.astype(float), "average", "cosine")[:, 2]
    similarities = sorted((merge.similarity for merge in compute_merges(vectors, 0.05)), reverse=True)
    assert similarities == pytest.approx(expected[expected >= 0.05], abs=1e-5)


def test_rows_beyond_the_sample_join_their_clusters():
    vectors, center_ids = create_vectors(0, 4_000, 12, noise=0.8)
    clusters = Dendrogram(vectors).find_clusters()
    assert len(set(clusters)) == len(set(zip(clusters, center_ids, strict=True))) == 12


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_dozen_sentences_are_grouped_by_topic(language):
    texts = [text for topic in TOPICS for text in list_wordings(topic, language)]
    groups = list_groups(texts)
    assert sorted(rows[0] // 4 for rows in groups if len(rows) >= 3) == [0, 1, 2]
    assert all(len({row // 4 for row in rows}) == 1 for rows in groups)


def test_a_topic_is_one_group_across_languages():
    texts = [text for topic in TOPICS for language in LANGUAGES for text in list_wordings(topic, language)]
    for rows in list_groups(texts)[:3]:
        assert len({row // 20 for row in rows}) == 1
        assert {row % 20 // 4 for row in rows} == set(range(len(LANGUAGES)))


def test_an_unknown_word_groups_its_sentences_and_a_reaction_is_in_no_group():
    texts = ["The Zyqvorb!", "How dare you!", "", "[redacted] 42", "My ZYQVORB again.", "My invoice."]
    assert list_groups(texts) == [[0, 4], [5]]


def test_case_accents_and_batching_do_not_change_a_vector():
    texts = ["L\u2019opération a échoué", "l'OPERATION a echoue", "L'ope\u0301ration a e\u0301choue\u0301"]
    vectors = SentenceEncoder().encode_texts(
        [*texts, "A longer sentence about a late parcel and its courier"]
    )
    np.testing.assert_allclose(vectors[:3], SentenceEncoder().encode_texts(texts[:1]).repeat(3, 0), atol=1e-6)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Hello, I still haven't received my refund, and it is absurd!", "Haven't received my refund"),
        ("Well, my package has not arrived.", "Package has not arrived"),
        ("THE WEBSITE IS SLOW", "Website is slow"),
        ("It is too expensive!", "It is too expensive"),
        ("I can't log in.", "Can't log in"),
        ("Das Paket kam nicht an.", "Paket kam nicht an"),
        ("Je n'ai toujours pas reçu mon colis.", "Pas reçu mon colis"),
        ("¡Mi paquete nunca llegó!", "Paquete nunca llegó"),
        ("My iPhone overheats, [redacted].", "iPhone overheats"),
    ],
)
def test_a_label_is_a_phrase_that_keeps_its_negation(text, expected):
    assert get_label(text) == expected


@pytest.mark.parametrize("text", ["x" * 400, "refund " * 57, "no " * 100 + "refund"], ids=len)
def test_a_label_is_short(text):
    assert 0 < len(get_label(text)) <= MAX_LABEL_LENGTH


def test_a_trend_is_a_significant_change_of_share():
    counts = [(60, 1), (400, 100), (50, 100), (200, 100), (4, 0), (13, 4)]
    tests = detect_trends(counts, call_count=4_000, previous_call_count=2_000)
    assert [test.trend for test in tests] == ["new", "rising", "falling", None, None, None]
    assert tests[0].log_p == pytest.approx(binom.logsf(59, 61, 2 / 3))
    assert not any(test.trend for test in detect_trends(counts, 4_000, 0))


def test_random_variation_is_rarely_a_trend():
    generator = np.random.default_rng(0)
    weeks = generator.poisson(np.linspace(3, 200, 60)[:, None], size=(100, 60, 2)).tolist()
    assert sum(any(test.trend for test in detect_trends(week, 5_000, 5_000)) for week in weeks) <= 8
