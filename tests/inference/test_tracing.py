import numpy as np
import pytest
import torch
from torch import nn

from erc_stream import ModelError
from erc_stream.inference.onnx.session import open_session
from erc_stream.inference.onnx.tracing import create_example_tensor, trace_network


def test_a_trace_that_stores_an_input_dependent_constant_is_refused(tmp_path):
    network = nn.Linear(2, 2)
    examples = [{"x": create_example_tensor(row_count, 2)} for row_count in (3, 5)]
    with pytest.raises(ModelError, match='Linear differs from torch in output "y"'):
        trace_network(
            network,
            lambda inputs: {"y": network(inputs["x"]) / inputs["x"].max().item()},
            examples,
            tmp_path / "network.onnx",
        )


def test_index_add_sums_the_updates_to_a_repeated_index(tmp_path):
    examples = [{"x": create_example_tensor(count, 2), "rows": torch.arange(count) // 2} for count in (4, 5)]
    trace_network(
        nn.Identity(),
        lambda inputs: {"y": torch.zeros_like(inputs["x"]).index_add(0, inputs["rows"], inputs["x"])},
        examples,
        tmp_path / "network.onnx",
    )
    inputs = {"x": np.float32([[1, 2], [3, 4], [5, 6]]), "rows": np.array([1, 0, 1])}
    assert open_session(tmp_path / "network.onnx").run(None, inputs)[0].tolist() == [[3, 4], [6, 8], [0, 0]]


@pytest.mark.filterwarnings("ignore")
def test_the_users_own_exports_keep_torchs_translations(tmp_path):
    class AddColumns(nn.Module):
        def forward(self, x):
            return x.index_add(1, torch.tensor([1, 0]), x)

    x = create_example_tensor(3, 2)
    trace_network(nn.Identity(), lambda inputs: {"y": -inputs["x"]}, [{"x": x}], tmp_path / "network.onnx")
    torch.onnx.export(
        AddColumns(), (x,), tmp_path / "own.onnx", dynamo=False, opset_version=20, input_names=["x"]
    )
    [actual] = open_session(tmp_path / "own.onnx").run(None, {"x": x.numpy()})
    np.testing.assert_allclose(actual, AddColumns()(x))
