from pathlib import Path

import pytest

from erc_stream.config import SHIPPED_FACE_BUNDLE, AnalyseConfig, read_cache_directory, read_thread_count


@pytest.mark.parametrize(
    ("value", "expected"), [("", SHIPPED_FACE_BUNDLE), (" OFF ", None), ("~/face", Path.home() / "face")]
)
def test_a_bundle_variable_replaces_or_disables_the_shipped_bundle(monkeypatch, value, expected):
    monkeypatch.setenv("ERC_FACE_MODEL", value)
    assert AnalyseConfig().face_bundle == expected


@pytest.mark.parametrize(("value", "expected"), [("3", 3), ("0", 1), ("", None), ("4,2", None)])
def test_the_thread_count_is_a_positive_number_or_unset(monkeypatch, value, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert read_thread_count() == expected


@pytest.mark.parametrize(
    ("value", "expected"), [("cache", Path("cache")), ("~/cache", Path.home() / "cache"), ("", None)]
)
def test_the_cache_variable_is_a_path_or_unset(monkeypatch, value, expected):
    monkeypatch.setenv("ERC_CACHE", value)
    assert read_cache_directory() == expected
