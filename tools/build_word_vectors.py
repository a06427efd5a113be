"""Build the insights' word table. The README beside it describes the method.

    pip install wordfreq
    python -m tools.build_word_vectors DIRECTORY

DIRECTORY has `abcd/`, `banking77/` and `natcs/` as published. ABCD's dev split and NatCS's insurance calls
are not used, since `benchmarks/insights.py` scores on them.
"""

import csv
import sys
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import wordfreq
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file
from sklearn.linear_model import Ridge
from tokenizers import Tokenizer

from benchmarks.intent_sets import guess_reason, read_abcd_chats, read_natcs_intents
from erc_services.history.insights.encoder import (
    CODE_BIT_SHIFTS,
    DIMENSION_COUNT,
    TABLE_FILE_NAME,
    SentenceEncoder,
    WordTable,
    normalize_vectors,
)
from erc_services.history.insights.words import DATA_DIRECTORY, WORD_PATTERN, is_content_word, normalize_word

BASE_MODEL, BASE_REVISION = "minishlab/potion-multilingual-128M", "73908c3438cf03b6a01bcb9611d62b23d0726f08"
LANGUAGES = ("en", "es", "pt", "de", "fr")
WORDS_PER_LANGUAGE = 22_000
FREQUENCY_SMOOTHING = 3e-3
MIN_WORD_OCCURRENCES = 15
WEIGHT_RANGE = (0.2, 3.0)
_SERVICE_CORPUS_PATH = Path(__file__).parents[1] / "corpora" / "service" / "train.csv"


def read_intents(directory):
    """Return (text, intent) pairs. A third of Banking77 balances it with the others."""
    with (directory / "banking77" / "train.csv").open(newline="") as file:
        pairs = [(row["text"], row["category"]) for row in csv.DictReader(file)][::3]
    for domain in "banking", "finance":
        pairs += chain.from_iterable(read_natcs_intents(directory, domain))
    return pairs + [(guess_reason(chat), chat.flow) for chat in read_abcd_chats(directory, "train")]


def compute_base_vectors():
    """Return the normalized words, their base model vectors, and their highest frequencies in a language."""
    spellings = defaultdict(Counter)
    frequencies = defaultdict(lambda: np.zeros(len(LANGUAGES), np.float32))
    for index, language in enumerate(LANGUAGES):
        for spelling in wordfreq.top_n_list(language, WORDS_PER_LANGUAGE):
            word = normalize_word(spelling)
            if word.isalpha() and word.isascii() and is_content_word(word):
                frequency = wordfreq.get_frequency_dict(language)[spelling]
                spellings[word][spelling] += frequency
                frequencies[word][index] += frequency
    words = sorted(spellings)
    directory = Path(snapshot_download(BASE_MODEL, revision=BASE_REVISION))
    token_vectors = load_file(directory / "model.safetensors")["embeddings"]
    encodings = Tokenizer.from_file(str(directory / "tokenizer.json")).encode_batch(
        [spellings[word].most_common(1)[0][0] for word in words], add_special_tokens=False
    )
    vectors = np.array([token_vectors[encoding.ids].sum(axis=0) for encoding in encodings])
    return words, vectors, np.array([frequencies[word].max() for word in words])


def fit_weights(vectors, frequencies, row_sets, intent_ids):
    """Return each word's weight: a regression's estimate of how well it predicts a sentence's intent.

    The regression reads the word's vector, so it also covers other domains and languages than the intents'.
    """
    intent_shares = np.bincount(intent_ids) / len(intent_ids)
    counts_by_row = defaultdict(Counter)
    for rows, intent_id in zip(row_sets, intent_ids, strict=True):
        for row in rows:
            counts_by_row[row][intent_id] += 1
    targets = {}
    for row, counts in counts_by_row.items():
        if (total := counts.total()) >= MIN_WORD_OCCURRENCES:
            # An unbiased estimate of exp(Renyi divergence of order 2) from the intents' prior.
            pair_count = sum(count * (count - 1) / intent_shares[key] for key, count in counts.items())
            targets[row] = np.log(max(1, pair_count / (total * (total - 1))))
    log_norms = np.log(np.linalg.norm(vectors, axis=1))
    features = np.column_stack([normalize_vectors(vectors), log_norms / 5, np.log(frequencies) / 20])
    predictions = Ridge(alpha=3).fit(features[list(targets)], list(targets.values())).predict(features)
    return np.clip(predictions, *WEIGHT_RANGE) * FREQUENCY_SMOOTHING / (FREQUENCY_SMOOTHING + frequencies)


def quantize_vectors(vectors):
    """Return 2-bit codes of unit `vectors`. The step is one standard deviation, which suits a Gaussian."""
    levels = (np.clip(np.floor(vectors * DIMENSION_COUNT**0.5), -2, 1) + 2).astype(np.uint8)
    return (levels.reshape(len(vectors), -1, len(CODE_BIT_SHIFTS)) << CODE_BIT_SHIFTS).sum(2, dtype=np.uint8)


def compute_sentence_mean(table):
    """Return the mean vector of the service corpus's turns, which covers many trades."""
    with _SERVICE_CORPUS_PATH.open(newline="") as file:
        vectors = SentenceEncoder(table).encode_texts([row["text"] for row in csv.DictReader(file)])
    return vectors[vectors.any(axis=1)].mean(axis=0)


def main():
    texts, intents = zip(*read_intents(Path(sys.argv[1])), strict=True)
    intent_ids = np.unique(intents, return_inverse=True)[1]
    words, vectors, frequencies = compute_base_vectors()
    rows = {word: row for row, word in enumerate(words)}
    word_sets = [set(map(normalize_word, WORD_PATTERN.findall(text))) for text in texts]
    row_sets = [sorted(rows[word] for word in word_set if word in rows) for word_set in word_sets]
    weights = fit_weights(vectors, frequencies, row_sets, intent_ids)
    vectors = normalize_vectors(vectors)
    codes = quantize_vectors(normalize_vectors(vectors - vectors.mean(axis=0)))
    table = WordTable(rows, codes, weights, np.zeros(DIMENSION_COUNT, np.float32))
    table = replace(table, mean=compute_sentence_mean(table))
    np.savez_compressed(
        str(DATA_DIRECTORY / TABLE_FILE_NAME),
        words=np.frombuffer("\n".join(words).encode(), np.uint8),
        codes=table.codes,
        weights=table.weights.astype(np.float16),
        mean=table.mean,
    )
    print(f"{len(words):,} words")


if __name__ == "__main__":
    main()
