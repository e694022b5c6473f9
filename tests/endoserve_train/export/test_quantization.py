import json

import numpy as np
import pytest

pytest.importorskip("torch", reason="requires the train extra: make install-train")

import onnx
import torch
from torch import nn

from endoserve.models.store import load_model
from endoserve_train.architectures.config import ModelConfig
from endoserve_train.architectures.weights import load_network
from endoserve_train.export.graphs import build_cpu_graph, export_module, export_onnx
from endoserve_train.export.quantization import QuantizationScope, quantize_graph
from tests.support.paths import REPOSITORY_ROOT


def list_int8_convolutions(serialized):
    nodes = onnx.load_from_string(serialized).graph.node
    dequantized = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    return [node.name for node in nodes if node.op_type == "Conv" and node.input[1] in dequantized]


def test_heads_and_their_successors_stay_in_float():
    module = nn.Sequential(*(nn.Conv2d(3, 3, 1) for _ in range(4)))
    graph = export_module(module, torch.zeros(2, 3, 8, 8), "image", ["output"])
    samples = [np.ones((3, 8, 8), np.float32)]
    int8 = quantize_graph(graph, QuantizationScope(exclude="^/0/", heads="^/2/"), samples)
    assert list_int8_convolutions(int8) == ["/1/Conv"]
    assert str(REPOSITORY_ROOT).encode() not in int8 and b".py" not in int8


def test_head_that_starts_with_batch_normalization_leaves_the_trunk_in_int8():
    head = nn.Sequential(nn.BatchNorm2d(3), nn.Conv2d(3, 3, 1))
    module = nn.Sequential(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3), nn.ReLU(), head)
    graph = export_module(module, torch.zeros(2, 3, 8, 8), "image", ["output"])
    selected = QuantizationScope(heads="^/3/").select_nodes(graph)
    assert [node.name for node in selected] == ["/0/Conv", "/2/Relu"]


def test_ranges_from_the_torchscript_exporter_still_quantize_every_trunk_layer():
    directory = REPOSITORY_ROOT / "tests/fixtures/release_0_4_0/store/paper-pathology"
    model = load_model(directory)
    graph = export_onnx(load_network(model), ModelConfig.from_card(model.card))
    stored_names = json.loads((directory / "ranges.json").read_text())["data"]
    expected = {name for name in stored_names if "/trunk/" in name and "/Conv_" in name}
    actual = {f"{name}_output_0" for name in list_int8_convolutions(build_cpu_graph(graph, model))}
    assert expected and actual == expected
