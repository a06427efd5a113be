"""Export a small torch network as a float32 ONNX graph, by tracing its own code."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.onnx.symbolic_helper import parse_args

from erc_stream.errors import ModelError
from erc_stream.inference.onnx.session import open_session

type NamedTensors = Mapping[str, Tensor]

_OPSET_VERSION = 20
_TOLERANCE = 1e-3
_EXPORT_LOCK = Lock()  # the exporter has global state


class _PositionalAdapter(nn.Module):
    """The exporter takes a module with positional inputs and outputs, which owns every weight."""

    def __init__(
        self, network: nn.Module, run: Callable[[NamedTensors], NamedTensors], input_names: Sequence[str]
    ) -> None:
        super().__init__()
        self.network, self._run, self._input_names = network, run, input_names

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self._run(dict(zip(self._input_names, inputs, strict=True))).values())


def trace_network(
    network: nn.Module,
    run: Callable[[NamedTensors], NamedTensors],
    examples: Sequence[NamedTensors],
    path: Path,
) -> None:
    """Write the graph of `run` to `path`, and check that it gives the outputs of torch on all `examples`.

    Args:
        network: The module whose weights `run` uses. It is put in evaluation mode.
        run: Maps the named inputs to the named outputs.
        examples: The first is traced. A dimension is dynamic if it differs among them. A trace turns a Python
            value that was computed from a tensor into a constant, which the other examples detect.
        path: The ONNX file.
    """
    example = examples[0]
    adapter = _PositionalAdapter(network, run, list(example)).eval()
    dynamic_axes = {
        name: [axis for axis in range(tensor.ndim) if len({one[name].shape[axis] for one in examples}) > 1]
        for name, tensor in example.items()
    }
    with _EXPORT_LOCK, _register_translations(), warnings.catch_warnings(action="ignore"), torch.no_grad():
        expected_outputs = [run(inputs) for inputs in examples]
        # The exporter that uses `torch.export` takes 7 s a network, and this one 0.3 s.
        torch.onnx.export(
            adapter,
            tuple(example.values()),
            path,
            dynamo=False,
            opset_version=_OPSET_VERSION,
            input_names=list(example),
            output_names=list(expected_outputs[0]),
            dynamic_axes=dynamic_axes,
        )
    session = open_session(path)
    for inputs, outputs in zip(examples, expected_outputs, strict=True):
        arrays = {node.name: inputs[node.name].numpy() for node in session.get_inputs()}
        for (name, expected), actual in zip(outputs.items(), session.run(list(outputs), arrays), strict=True):
            if actual.shape != expected.shape or not np.allclose(
                actual, expected.numpy(force=True), _TOLERANCE, _TOLERANCE, equal_nan=True
            ):
                raise ModelError(
                    f'the ONNX export of {type(network).__name__} differs from torch in output "{name}": '
                    "check that its code converts no tensor to a Python value"
                )


def create_example_tensor(*shape: int) -> Tensor:
    """Return normally distributed values of `shape`, without advancing the global random generator."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


@contextmanager
def _register_translations() -> Iterator[None]:
    """The registry is global, and the user's own exports in this process need torch's translations."""
    for operator, translate in _OPERATOR_TRANSLATIONS.items():
        torch.onnx.register_custom_op_symbolic(operator, translate, _OPSET_VERSION)  # type: ignore[attr-defined]
    try:
        yield
    finally:
        for operator in _OPERATOR_TRANSLATIONS:
            torch.onnx.unregister_custom_op_symbolic(operator, _OPSET_VERSION)  # type: ignore[attr-defined]


def _translate_index_add(graph: Any, x: Any, axis: int, indices: Any, updates: Any, alpha: float) -> Any:
    """torch's own translation keeps only one of the updates to a repeated index."""
    if (axis, alpha) != (0, 1):
        raise NotImplementedError("index_add is exported only with dim=0 and alpha=1")
    rows = graph.op("Unsqueeze", indices, graph.op("Constant", value_t=torch.tensor([1])))
    return graph.op("ScatterND", x, rows, updates, reduction_s="add")


def _translate_logaddexp(graph: Any, a: Any, b: Any) -> Any:
    negative_distance = graph.op("Neg", graph.op("Abs", graph.op("Sub", a, b)))
    return graph.op("Add", graph.op("Max", a, b), graph.op("Softplus", negative_distance))


def _translate_matrix_transpose(graph: Any, x: Any) -> Any:
    *batch_axes, row_axis, column_axis = range(x.type().dim())
    return graph.op("Transpose", x, perm_i=[*batch_axes, column_axis, row_axis])


def _translate_scatter_reduce(
    graph: Any, x: Any, axis: int, indices: Any, updates: Any, reduction: str, include_self: bool
) -> Any:
    """torch's own translation declares wrong shapes, of which ONNX Runtime warns at every run."""
    if not include_self:
        raise NotImplementedError("ONNX has no scatter_reduce with include_self=False")
    reduction = {"amax": "max", "amin": "min", "sum": "add", "prod": "mul"}[reduction]
    return graph.op("ScatterElements", x, indices, updates, axis_i=axis, reduction_s=reduction)


_OPERATOR_TRANSLATIONS: dict[str, Callable[..., Any]] = {
    "aten::asinh": lambda graph, x: graph.op("Asinh", x),
    "aten::index_add": parse_args("v", "i", "v", "v", "f")(_translate_index_add),
    "aten::logaddexp": _translate_logaddexp,
    "aten::mT": _translate_matrix_transpose,
    "aten::scatter_reduce": parse_args("v", "i", "v", "v", "s", "b")(_translate_scatter_reduce),
}
