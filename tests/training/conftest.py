import pytest

from erc_stream.training.data import feature_cache


@pytest.fixture(autouse=True, scope="module")
def isolate_feature_cache(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(feature_cache, "get_cache_directory", lambda: directory)
        yield
