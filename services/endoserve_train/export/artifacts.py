"""Builds the exports that are not stored in a model's directory."""

import warnings
from functools import cache
from pathlib import Path
from typing import cast

import onnx
import onnx_ir
import torch
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch import nn

from endoserve.models.card import GRAPH_FILENAME
from endoserve.models.store import Model
from endoserve.serialization.files import write_atomically, write_file
from endoserve_train.architectures.config import ModelConfig
from endoserve_train.architectures.weights import load_network
from endoserve_train.export.graphs import build_cpu_graph, create_example_input, export_onnx
from endoserve_train.export.torchserve_archive import write_archive

TORCHSCRIPT_FILENAME = "model.pt"
# The `torchscript` extra's pin. `torch.__version__` compares as a version, not as a string.
HAS_TORCHSCRIPT = torch.__version__ < "2.16"


def write_exports(model: Model) -> None:
    """Writes whichever exports are missing: float and FP16 ONNX, and the graph for CPUs if the
    model's directory has none; with `HAS_TORCHSCRIPT`, also TorchScript and a TorchServe archive.
    """
    card, directory = model.card, model.build_directory
    config, get_network = ModelConfig.from_card(card), cache(lambda: load_network(model))
    onnx_names = {"fp32.onnx", "fp16.onnx", GRAPH_FILENAME} - set(card.sha256)
    if not all((directory / name).exists() for name in onnx_names):
        graph = export_onnx(get_network(), config)
        write_file(directory / "fp32.onnx", graph.SerializeToString())
        if GRAPH_FILENAME in onnx_names:
            write_file(directory / GRAPH_FILENAME, build_cpu_graph(graph, model))
        if not card.input.features:  # texture moments overflow half precision
            # The converter would declare float16 for the initializers that it keeps in float32.
            del graph.graph.value_info[:]
            graph = _convert_to_fp16(graph)
        write_file(directory / "fp16.onnx", graph.SerializeToString())
    if HAS_TORCHSCRIPT:
        if not (directory / TORCHSCRIPT_FILENAME).exists():
            _write_torchscript(get_network(), config, directory / TORCHSCRIPT_FILENAME)
        write_archive(model, directory / TORCHSCRIPT_FILENAME)


def _convert_to_fp16(graph: onnx.ModelProto) -> onnx.ModelProto:
    with warnings.catch_warnings(action="ignore"):  # one for each value that is clipped
        converted = convert_float_to_float16(graph, keep_io_types=True)
    # The converter appends its casts out of order, and retypes constants that it keeps in float32.
    del converted.graph.value_info[:]
    model = onnx_ir.from_proto(converted)
    model.graph.sort()
    return cast("onnx.ModelProto", onnx_ir.to_proto(model))


def _write_torchscript(network: nn.Module, config: ModelConfig, path: Path) -> None:
    module, example = config.wrap_for_serving(network), create_example_input(config.input)
    with warnings.catch_warnings(action="ignore"), write_atomically(path) as temporary_path:
        torch.jit.trace(module, example, check_trace=False).save(temporary_path)  # type: ignore[no-untyped-call]
