"""Detect and remove repeated n-grams that the decoder hallucinated."""

_MAX_PERIOD_TOKENS = 24
_MIN_LOOP_REPETITIONS = 3
_SINGLE_WORD_TOKENS = 2  # a word and its comma
_KEPT_WORD_REPETITIONS = 4  # redaction needs four successive digits to detect a card number
_MIN_NGRAM_WORDS, _MAX_NGRAM_WORDS = 3, 6
_MAX_WORDS_PER_SECOND = 4.0


def truncate_token_loop(tokens: list[int]) -> list[int]:
    """If `tokens` ends in a loop, keep one period of it, or four if the period is a single word."""
    loops = []
    for period in range(1, min(_MAX_PERIOD_TOKENS, len(tokens) // _MIN_LOOP_REPETITIONS) + 1):
        start = len(tokens) - period
        while start > 0 and tokens[start - 1] == tokens[start - 1 + period]:
            start -= 1
        if len(tokens) - start >= _MIN_LOOP_REPETITIONS * period:
            loops.append((start, period))
    if not loops:
        return tokens
    start, period = min(loops)
    return tokens[: start + period * (_KEPT_WORD_REPETITIONS if period <= _SINGLE_WORD_TOKENS else 1)]


def has_repeated_ngram(text: str, duration_seconds: float) -> bool:
    """Whether `text` repeats an n-gram and has more words than can be spoken in `duration_seconds`."""
    words = _split_words(text)
    # n grows with the text, because long speech legitimately repeats short phrases.
    ngram_size = min(max(len(words) // 4, _MIN_NGRAM_WORDS), _MAX_NGRAM_WORDS)
    ngrams = [tuple(words[start : start + ngram_size]) for start in range(len(words) - ngram_size + 1)]
    return len(words) > _MAX_WORDS_PER_SECOND * duration_seconds and len(set(ngrams)) < len(ngrams)


def remove_duplicate_phrase(text: str, duration_seconds: float) -> str:
    """If `text` is one phrase twice and too long for `duration_seconds`, return its first half."""
    words = _split_words(text)
    middle = len(words) // 2
    is_duplicated = middle >= _MIN_NGRAM_WORDS and words[:middle] == words[middle:]
    if is_duplicated and has_repeated_ngram(text, duration_seconds):
        return " ".join(text.split()[:middle])
    return text


def _split_words(text: str) -> list[str]:
    return [word.strip(".,?!").lower() for word in text.split()]
