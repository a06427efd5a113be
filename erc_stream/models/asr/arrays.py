"""Arrays of either backend: NumPy arrays from ONNX Runtime, or tensors on a torch device."""

import sys
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

type Array = NDArray[np.float32] | Tensor


def get_array_library(array: Array) -> Any:
    """Return `numpy` or `torch`, whichever `array` belongs to, without importing torch."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def concatenate_arrays(arrays: list[Array], axis: int = 0) -> Array:
    """Concatenate `arrays`, which belong to one library, along `axis`."""
    result: Array = get_array_library(arrays[0]).concatenate(arrays, axis=axis)
    return result
