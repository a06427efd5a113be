"""Build a transformer as an int8 ONNX graph. Activations are [rows, width], one row per token or position."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper

Weights = NDArray[np.float32]

_CONTRIB_DOMAIN = "com.microsoft"
_CONTRIB_OPERATORS = ("Gelu", "GroupQueryAttention", "MatMulIntegerToFloat", "MultiHeadAttention")
# Without VNNI, x86 adds two products in 16 bits. With weights up to this magnitude the sum cannot overflow.
_MAX_QUANTIZED_WEIGHT = 64
_SYMMETRIC_ZERO_POINT = np.uint8(128)
# GELU's outputs have a lower bound, so most levels can represent positive values. That halves their error.
_GELU_ZERO_POINT, _GELU_MINIMUM = np.uint8(16), -0.17
_MIN_EXTERNAL_TENSOR_BYTES = 1_024
_TENSOR_ALIGNMENT_BYTES = 64


class QuantizedGraphBuilder:
    """Each `add_` method takes and returns value names. No row's result depends on the other rows."""

    def __init__(self) -> None:
        self._inputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, NDArray[Any]] = {}
        self._quantized_values: dict[str, tuple[str, str, np.uint8]] = {}
        self._gelu_outputs: set[str] = set()

    def add_input(self, name: str, dtype: DTypeLike, rank: int) -> str:
        """Declare the graph input `name`, with `rank` dynamic dimensions."""
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._inputs.append(helper.make_tensor_value_info(name, element_type, [None] * rank))
        return name

    def add_node(
        self, operator: str, *inputs: Any, extra_outputs: tuple[str, ...] = (), **attributes: Any
    ) -> str:
        """Add `operator` on `inputs` (names or constants), and return the output before `extra_outputs`."""
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        output = f"node{len(self._nodes)}"
        domain = _CONTRIB_DOMAIN if operator in _CONTRIB_OPERATORS else None
        self._nodes.append(
            helper.make_node(operator, names, [output, *extra_outputs], domain=domain, **attributes)
        )
        if operator == "Gelu":
            self._gelu_outputs.add(output)
        return output

    def mark_gelu_output(self, x: str) -> str:
        """Declare that `x`, which is returned, has only rearranged outputs of GELU, and zeros."""
        self._gelu_outputs.add(x)
        return x

    def add_linear(self, x: str, weight: Weights, bias: Weights | None = None) -> str:
        """Add `x @ weight.T + bias`. Each row of `x` has its own scale, so outliers affect no other row."""
        if x not in self._quantized_values:
            self._quantized_values[x] = self._add_row_quantization(x)
        quantized, row_scales, zero_point = self._quantized_values[x]
        column_scales = np.abs(weight).max(axis=1).clip(1e-12) / _MAX_QUANTIZED_WEIGHT
        matrix = np.rint(weight.T / column_scales).astype(np.int8)
        y = self.add_node("MatMulIntegerToFloat", quantized, matrix, np.float32(1), column_scales, zero_point)
        y = self.add_node("Mul", y, row_scales)
        return y if bias is None or not bias.any() else self.add_node("Add", y, bias)

    def _add_row_quantization(self, x: str) -> tuple[str, str, np.uint8]:
        """Add `x` as uint8. Return it, its scales, [rows, 1], and its zero point."""
        if x in self._gelu_outputs:
            zero_point, min_scale = _GELU_ZERO_POINT, -_GELU_MINIMUM / _GELU_ZERO_POINT
            maxima = self.add_node("ReduceMax", x, [1], keepdims=0)
            scales = self.add_node("Div", maxima, np.float32(255 - zero_point))
            scales = self.add_node("Max", scales, np.full(1, min_scale, np.float32))
        else:
            zero_point, scales = _SYMMETRIC_ZERO_POINT, self.add_quantization_scale(x, axes=[1])
        zero_points = self.add_node("Expand", zero_point, self.add_node("Shape", scales))
        quantized = self.add_node("QuantizeLinear", x, scales, zero_points, axis=0)
        return quantized, self.add_node("Unsqueeze", scales, [1]), zero_point

    def add_quantization_scale(self, x: str, axes: list[int]) -> str:
        """Add the vector of scales that map the largest magnitude of `x` along `axes` to 127."""
        magnitude = self.add_node("ReduceMax", self.add_node("Abs", x), axes, keepdims=0)
        magnitude = self.add_node("Max", magnitude, np.full(1, 1e-6, np.float32))
        return self.add_node("Div", magnitude, np.float32(127))

    def add_float16_embedding(self, table: Weights, indices: str) -> str:
        """Add a float32 lookup of `indices` in `table`, which is stored as float16."""
        rows = self.add_node("Gather", table.astype(np.float16), indices)
        return self.add_node("Cast", rows, to=onnx.TensorProto.FLOAT)

    def add_max_length(self, last_positions: str) -> str:
        """Add `max(last_positions) + 1`, the total sequence length that attention takes."""
        return self.add_node("Add", self.add_node("ReduceMax", last_positions), np.int32(1))

    def add_attention(self, head_count: int, *inputs: Any, **attributes: Any) -> str:
        """Add ONNX Runtime's GroupQueryAttention, in which each sequence of a batch has its own length."""
        return self.add_node(
            "GroupQueryAttention", *inputs, num_heads=head_count, kv_num_heads=head_count, **attributes
        )

    def save(self, path: Path, *outputs: str, **renamed_outputs: str) -> None:
        """Write the graph to `path`. Its outputs are `renamed_outputs` (name=value), and then `outputs`.

        The weights go into a separate, memory-mapped file, so an embedding row is read only when it is used.
        """
        self._nodes += [
            helper.make_node("Identity", [value], [name]) for name, value in renamed_outputs.items()
        ]
        output_infos = [helper.make_empty_tensor_value_info(name) for name in (*renamed_outputs, *outputs)]
        constants = self._write_constants(path.with_suffix(".weights"))
        graph = helper.make_graph(self._nodes, path.stem, self._inputs, output_infos, constants)
        opsets = [helper.make_opsetid("", 19), helper.make_opsetid(_CONTRIB_DOMAIN, 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
        onnx.save(model, path)

    def _write_constants(self, weights_path: Path) -> list[onnx.TensorProto]:
        """Write the large constants to `weights_path`, and return the tensors of all constants.

        `onnx.save` would hold several copies of each, and a multilingual embedding table is 384 MB.
        """
        tensors = []
        with weights_path.open("wb") as file:
            for name, array in self._constants.items():
                if array.nbytes < _MIN_EXTERNAL_TENSOR_BYTES:
                    tensors.append(numpy_helper.from_array(array, name))
                    continue
                file.write(bytes(-file.tell() % _TENSOR_ALIGNMENT_BYTES))
                location = {"location": weights_path.name, "offset": file.tell(), "length": array.nbytes}
                file.write(np.ascontiguousarray(array).data)
                tensors.append(
                    onnx.TensorProto(
                        name=name,
                        data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
                        dims=array.shape,
                        data_location=onnx.TensorProto.EXTERNAL,
                        external_data=[
                            onnx.StringStringEntryProto(key=key, value=str(value))
                            for key, value in location.items()
                        ],
                    )
                )
        return tensors

    def _add_constant(self, value: Any) -> str:
        name = f"constant{len(self._constants)}"
        self._constants[name] = np.asarray(value)
        return name
