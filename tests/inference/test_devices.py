import pytest

from erc_stream import ModelError
from erc_stream.inference.devices import pick_device


def test_a_device_setting_is_resolved_or_refused():
    assert pick_device(" CPU") == "cpu"
    assert pick_device("auto") in ("cpu", "cuda:0")
    with pytest.raises(ModelError, match="ERC_DEVICE=cpu"):
        pick_device("cuda:99")
    with pytest.raises(ModelError, match="unknown device"):
        pick_device("gpu")
