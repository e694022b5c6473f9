"""Array type aliases. The dtype is `Any` because OpenCV's stubs do not specify one."""

from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]
type Tensors = dict[str, Array]
