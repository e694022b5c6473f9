"""Exports a network to ONNX."""

import warnings

import onnx
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from endoserve.models.card import InputSpec
from endoserve.models.store import Model
from endoserve_train.architectures.config import ModelConfig
from endoserve_train.export.node_names import name_nodes, name_tensors
from endoserve_train.export.quantization import PAPER_SCOPE, RANGES_FILENAME, quantize_graph

OPSET_VERSION = 18


def create_example_input(spec: InputSpec) -> Tensor:
    """Returns a batch of zeros for tracing."""
    return torch.zeros(2, *spec.item_shape, dtype=getattr(torch, spec.dtype))


def export_module(
    module: nn.Module, example: Tensor, input_name: str, output_names: list[str]
) -> onnx.ModelProto:
    """Exports `module` to an ONNX graph with a dynamic batch size."""
    with warnings.catch_warnings(action="ignore"):  # deprecations inside torch itself
        program = torch.onnx.export(
            module.eval(),
            (example,),
            input_names=[input_name],
            output_names=output_names,
            dynamic_shapes=({0: "batch"},),
            opset_version=OPSET_VERSION,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    name_tensors(program.model.graph, module)
    program.optimize()
    name_nodes(program.model.graph)
    # The metadata holds stack traces, with the paths of the exporting machine.
    ClearMetadataAndDocStringPass()(program.model)
    return program.model_proto


def export_onnx(network: nn.Module, config: ModelConfig) -> onnx.ModelProto:
    """Returns the float graph of `network`, with the input and outputs that its card describes."""
    module, example = config.wrap_for_serving(network), create_example_input(config.input)
    graph = export_module(
        module, example, config.input.name, [spec.name for spec in config.outputs]
    )
    # Triton compares these dimensions with its configuration, and the exporter leaves some unknown.
    for output, spec in zip(graph.graph.output, config.outputs, strict=True):
        for dim, size in zip(output.type.tensor_type.shape.dim[1:], spec.item_shape, strict=True):
            dim.dim_value = size
    return graph


def build_cpu_graph(graph: onnx.ModelProto, model: Model) -> bytes:
    """Serializes the float `graph` for CPUs: in int8 if `model` has activation ranges."""
    if RANGES_FILENAME not in model.card.sha256:
        return graph.SerializeToString()
    return quantize_graph(graph, PAPER_SCOPE, ranges_path=model.verify_file(RANGES_FILENAME))
