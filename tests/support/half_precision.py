"""Emulates a GPU's half precision on the CPU.

ONNX Runtime's CPU provider computes FP16 graphs in float32, so it shows neither rounding nor
overflow. A GPU accumulates inside a kernel in float32, and rounds each tensor that it stores.
"""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper


def create_half_precision_session(path):
    """Return a session that rounds every float16 tensor of the graph at `path` to float16."""
    model = onnx.load(path)
    onnx.checker.check_model(model)
    model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    _insert_rounding(model.graph)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def _insert_rounding(graph):
    """Convert `graph` to float32, with a round trip through float16 after each float16 tensor."""
    types = {value.name: value.type.tensor_type for value in (*graph.value_info, *graph.output)}
    half_names = {name for name, type_ in types.items() if type_.elem_type == TensorProto.FLOAT16}
    for value in (*graph.input, *graph.value_info, *graph.output):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    for tensor in graph.initializer:
        _widen_tensor(tensor)
    nodes = []
    for node in graph.node:
        for attribute in node.attribute:
            _widen_tensor(attribute.t)
            if attribute.HasField("g"):
                _insert_rounding(attribute.g)
            if attribute.name == "to" and attribute.i == TensorProto.FLOAT16:
                attribute.i = TensorProto.FLOAT
        nodes.append(node)
        for index, name in enumerate(node.output):
            assert not name or name in types, f"tensor {name!r} has no inferred type"
            if name in half_names:
                node.output[index] = f"{name}/exact"
                nodes += [
                    helper.make_node(
                        "Cast", [f"{name}/exact"], [f"{name}/half"], to=TensorProto.FLOAT16
                    ),
                    # ONNX Runtime removes two adjacent casts, even with optimizations disabled.
                    helper.make_node("Identity", [f"{name}/half"], [f"{name}/stored"]),
                    helper.make_node("Cast", [f"{name}/stored"], [name], to=TensorProto.FLOAT),
                ]
    rounded_nodes = onnx.GraphProto(node=nodes).node
    del graph.node[:]
    graph.node.extend(rounded_nodes)


def _widen_tensor(tensor):
    if tensor.data_type == TensorProto.FLOAT16:
        array = numpy_helper.to_array(tensor).astype(np.float32)
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
