"""Names an exported graph's nodes and tensors after the modules that computed them.

Quantization scopes select nodes by these names. They are also a stored format: the keys of a
model's `ranges.json`, which release 0.4.0 took from torch's TorchScript-based exporter. Inside a
module they equal that exporter's, as in "/trunk/trunk.0/conv1/Conv_output_0".
"""

import ast
import re
from collections import Counter

import onnx_ir
from torch import nn

_OUTPUT_SUFFIX = re.compile(r"_output_\d+$")
_STORED_OP_NAMES = {"Reshape": "Flatten"}


def name_tensors(graph: onnx_ir.Graph, module: nn.Module) -> None:
    """Names the tensors of the unoptimized `graph`, which was exported from `module`."""
    leaves = {name for name, part in module.named_modules() if not any(part.children())}
    counts: Counter[tuple[str, ...]] = Counter()
    for node in graph:
        # The first entry is the root module, and the last is the ATen operator.
        scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))[1:-1]
        op_name = _STORED_OP_NAMES.get(node.op_type, node.op_type)
        # The two exporters emit different shape arithmetic, and number the nodes outside any module
        # differently. Lower case keeps a stored range from being applied to such a tensor.
        is_stable = scopes and node.outputs[0].dtype == onnx_ir.DataType.FLOAT
        parts = [*map(_shorten_scope, scopes), op_name if is_stable else node.op_type.lower()]
        key = tuple(parts)
        if counts[key]:  # a leaf module that is called again, or else a repeated operator
            parts[-2 if scopes and scopes[-1] in leaves else -1] += f"_{counts[key]}"
        counts[key] += 1
        for index, tensor in enumerate(node.outputs):
            if not tensor.is_graph_output():
                tensor.name = f"/{'/'.join(parts)}_output_{index}"
        if node.op_type == "BatchNormalization" and (predecessors := node.predecessors()):
            source, result = predecessors[0].outputs[0], node.outputs[0]
            if predecessors[0].op_type == "Conv":  # the optimizer folds the two into one `Conv`
                source.name, result.name = result.name, source.name


def name_nodes(graph: onnx_ir.Graph) -> None:
    """Names each node after its first output. Optimization keeps only the tensors' names."""
    for node in graph:
        node.name = _OUTPUT_SUFFIX.sub("", node.outputs[0].name or "")


def _shorten_scope(qualified_name: str) -> str:
    """Returns the last attribute with any indices after it: "a.blocks.0.1" -> "blocks.0.1"."""
    return re.sub(r".*\.(?=\D)", "", qualified_name)
