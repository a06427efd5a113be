"""Loading of the engine, and the check that the model libraries are installed."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from erc_stream.config import AnalyseConfig

if TYPE_CHECKING:
    from erc_stream.engine import Engine


def require_model_libraries() -> None:
    """Raise `ModuleNotFoundError` in an edge install, without importing torch.

    For commands that load their models late, after they have opened a port or a device.
    """
    if find_spec("torch") is None:
        raise ModuleNotFoundError("No module named 'torch'", name="torch")


def load_engine(config: AnalyseConfig) -> Engine:
    """Return an engine with all of `config`, and load its emotion model, as `Engine` does."""
    from erc_stream.engine import Engine
    from erc_stream.pipeline.analyse.loading import AnalyseStageLoader

    loader = AnalyseStageLoader(config)
    loader.load_predictor()
    return Engine.from_loader(loader)
