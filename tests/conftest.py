import pytest
from hypothesis import settings

pytest_plugins = ["tests.support.history"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def stage_loader():
    """Holds the default models, which every test shares."""
    from erc_stream.config import AnalyseConfig
    from erc_stream.pipeline.analyse.loading import AnalyseStageLoader

    return AnalyseStageLoader(AnalyseConfig(device="cpu"))


@pytest.fixture(scope="session")
def engine(stage_loader):
    from erc_stream import Engine

    stage_loader.load_stage()
    return Engine.from_loader(stage_loader)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def recognizer(stage_loader):
    return stage_loader.load_recognizer()


@pytest.fixture(autouse=True)
def isolate_state_directory(monkeypatch, tmp_path_factory):
    """Keep `serve` out of the user's own state directory."""
    monkeypatch.setenv("ERC_STATE_DIR", str(tmp_path_factory.mktemp("state")))
