"""Static int8 quantization, from calibration samples or from stored activation ranges."""

import json
import logging
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

from endoserve.arrays import Array, Tensors

RANGES_FILENAME = "ranges.json"
_NO_MATCH = "(?!)"
_OP_TYPES = ("Conv", "Gemm", "Relu", "Clip", "Add", "MaxPool", "Concat", "Resize")


@dataclass(frozen=True)
class QuantizationScope:
    """Selects the nodes to quantize, by regular expressions on their names."""

    include: str = ""
    exclude: str = _NO_MATCH
    heads: str = _NO_MATCH  # these stay in float, and so does every node that depends on them

    def select_nodes(self, graph: onnx.ModelProto) -> list[onnx.NodeProto]:
        """Returns the nodes of `graph` that are in the scope."""
        selected, head_outputs = [], set[str]()
        for node in graph.graph.node:
            if re.search(self.heads, node.name) or head_outputs.intersection(node.input):
                head_outputs.update(node.output)
            elif re.search(self.include, node.name) and not re.search(self.exclude, node.name):
                selected.append(node)
        return selected


# For the papers' networks. Box arithmetic and the last layers stay in float.
PAPER_SCOPE = QuantizationScope("/(frozen|trunk|pyramid|head/conv|box_head|mask_head)/")


class _SampleReader(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, input_name: str, samples: Sequence[Array]) -> None:
        self._inputs = ({input_name: sample[None]} for sample in samples)

    def get_next(self) -> Tensors | None:
        return next(self._inputs, None)


def quantize_graph(
    graph: onnx.ModelProto,
    scope: QuantizationScope,
    samples: Sequence[Array] = (),
    ranges_path: Path | None = None,
) -> bytes:
    """Returns the serialized `graph` with the nodes in `scope` in int8.

    Activation ranges are read from `ranges_path` if it exists. Otherwise they are measured on
    `samples`, and written there, so that a later export needs no frames.
    """
    nodes = scope.select_nodes(graph)
    if ranges_path and ranges_path.exists():
        # Release 0.4.0's ranges lack the input of a Mask R-CNN's mask head. Its first layer then
        # stays in float.
        known = {*json.loads(ranges_path.read_text())["data"], ""}
        known |= {tensor.name for tensor in graph.graph.initializer}
        nodes = [node for node in nodes if known.issuperset([*node.input, *node.output])]
    logging.disable(logging.WARNING)  # ONNX Runtime logs irrelevant advice to the root logger
    try:
        with tempfile.TemporaryDirectory() as directory:
            float_path, int8_path = Path(directory, "float.onnx"), Path(directory, "int8.onnx")
            onnx.save(graph, float_path)
            quantize_static(
                float_path,
                int8_path,
                _SampleReader(graph.graph.input[0].name, samples) if samples else None,
                op_types_to_quantize=_OP_TYPES,
                nodes_to_quantize=[node.name for node in nodes],
                per_channel=True,
                # 7-bit weights cannot saturate AVX2's 16-bit sums, so every CPU gives one result.
                reduce_range=True,
                activation_type=QuantType.QUInt8,
                # The mean of each sample's extremes: global ones would cost every frame precision.
                extra_options={"CalibMovingAverage": True, "QuantizeBias": False},
                calibration_cache_path=ranges_path,
            )
            return int8_path.read_bytes()
    finally:
        logging.disable(logging.NOTSET)
