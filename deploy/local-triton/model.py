"""Emulates Triton's native `openvino`, `onnxruntime` and `pytorch` backends.

It runs on the Python backend and serves an ordinary model repository unchanged. It rejects the
configurations and requests that the native backends reject, so that a repository which works here
also works in NVIDIA's container.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

Config = dict[str, Any]
# Takes a batch, and returns the configured outputs in order.
Infer = Callable[[Any], list[Any]]
DYNAMIC = -1
ONNX_DATA_TYPES = {
    "tensor(uint8)": "TYPE_UINT8",
    "tensor(float16)": "TYPE_FP16",
    "tensor(float)": "TYPE_FP32",
}
NUMPY_DATA_TYPES = {"uint8": "TYPE_UINT8", "float16": "TYPE_FP16", "float32": "TYPE_FP32"}


def validate_name(tensor: Config, graph_names: list[str]) -> None:
    """Raises ValueError unless the graph has a tensor with the configured name."""
    if tensor["name"] not in graph_names:
        raise ValueError(f"unexpected tensor {tensor['name']!r}; the graph has {graph_names}")


def validate_type(tensor: Config, graph_type: str) -> None:
    """Raises ValueError unless `graph_type` is the configured data type."""
    if graph_type != tensor["data_type"]:
        raise ValueError(
            f"tensor {tensor['name']!r}: the graph has type {graph_type}, "
            f"but the configuration specifies {tensor['data_type']}"
        )


def validate_shape(
    name: str, graph_shape: list[int], config_shape: list[int], *, exact: bool
) -> None:
    """Raises ValueError if the shapes differ. Unless `exact`, a DYNAMIC graph size matches any."""
    if len(graph_shape) != len(config_shape) or any(
        graph_size != config_size and (exact or graph_size != DYNAMIC)
        for graph_size, config_size in zip(graph_shape, config_shape, strict=True)
    ):
        raise ValueError(
            f"tensor {name!r}: the graph has shape {graph_shape}, "
            f"but the configuration specifies {config_shape}"
        )


def load_onnxruntime(path: Path, config: Config) -> Infer:
    """Loads an ONNX graph, whose types and output shapes must equal the configured ones."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Each model runs in its own process, and spinning threads would starve the others.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    batch_shape = [DYNAMIC] if config["max_batch_size"] else []
    for kind, nodes in (("input", session.get_inputs()), ("output", session.get_outputs())):
        nodes_by_name = {node.name: node for node in nodes}
        for tensor in config[kind]:
            validate_name(tensor, list(nodes_by_name))
            node = nodes_by_name[tensor["name"]]
            validate_type(tensor, ONNX_DATA_TYPES.get(node.type, node.type))
            shape = [size if isinstance(size, int) else DYNAMIC for size in node.shape]
            validate_shape(node.name, shape, batch_shape + tensor["dims"], exact=kind == "output")
    output_names = [tensor["name"] for tensor in config["output"]]
    return lambda batch: session.run(output_names, {config["input"][0]["name"]: batch})


def load_openvino(path: Path, config: Config) -> Infer:
    """Compiles a graph. With batching, it is compiled for batches of exactly `max_batch_size`."""
    import openvino

    model, batch_size = openvino.Core().read_model(path), config["max_batch_size"]
    batch_shape = [batch_size] if batch_size else []
    if batch_size:
        model.reshape([batch_size, *list(model.input().partial_shape)[1:]])
    for kind, ports in (("input", model.inputs), ("output", model.outputs)):
        shapes = {port.any_name: port.partial_shape for port in ports}
        for tensor in config[kind]:
            name = tensor["name"]
            validate_name(tensor, list(shapes))
            shape = [size.get_length() if size.is_static else DYNAMIC for size in shapes[name]]
            validate_shape(name, shape, batch_shape + tensor["dims"], exact=False)
    settings = {"INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    compiled = openvino.Core().compile_model(model, "CPU", settings)
    padding = config["parameters"].get("ENABLE_BATCH_PADDING", {}).get("string_value", "")

    def infer_batch(batch: Any) -> list[Any]:
        item_count = len(batch)
        if item_count < batch_size:
            if padding.lower() != "yes":
                raise ValueError(
                    f"expected batch size {batch_size}, got {item_count}; set ENABLE_BATCH_PADDING"
                )
            batch = np.resize(batch, (batch_size, *batch.shape[1:]))
        outputs = compiled(batch)
        return [outputs[tensor["name"]][:item_count] for tensor in config["output"]]

    return infer_batch


def load_pytorch(path: Path, config: Config) -> Infer:
    """Loads TorchScript, whose outputs are matched by position, and checked on each call."""
    import torch

    network = torch.jit.load(path)  # type: ignore[no-untyped-call]

    @torch.inference_mode()
    def infer_batch(batch: Any) -> list[Any]:
        result = network(torch.from_numpy(batch))
        results = [result] if isinstance(result, torch.Tensor) else result
        outputs = [results[index].numpy() for index in range(len(config["output"]))]
        for tensor, output in zip(config["output"], outputs, strict=True):
            validate_type(tensor, NUMPY_DATA_TYPES.get(output.dtype.name, output.dtype.name))
        return outputs

    return infer_batch


LOADERS = {"openvino": load_openvino, "onnxruntime": load_onnxruntime, "pytorch": load_pytorch}


class TritonPythonModel:
    """The class, and the method names, that Triton's Python backend requires."""

    @staticmethod
    def auto_complete_config(model_config: Any) -> Any:
        """Turns dynamic batching on, as the native ONNX Runtime and OpenVINO backends do."""
        config = model_config.as_dict()
        if config["backend"] != "pytorch" and config["max_batch_size"] > 1:
            model_config.set_dynamic_batching()
        return model_config

    def initialize(self, arguments: dict[str, str]) -> None:
        """Loads and validates the model. An exception makes it unavailable."""
        self.config = config = json.loads(arguments["model_config"])
        directory = Path(arguments["model_repository"], arguments["model_version"])
        self.infer = LOADERS[config["backend"]](
            directory / config["default_model_filename"], config
        )

    def execute(self, requests: list[Any]) -> list[Any]:
        """Runs `requests` as one batch. Without batching, Triton passes one request at a time."""
        input_name = self.config["input"][0]["name"]
        batches = [triton.get_input_tensor_by_name(r, input_name).as_numpy() for r in requests]
        split_indices = np.cumsum([len(batch) for batch in batches])[:-1]
        outputs = self.infer(np.concatenate(batches))
        tensors_by_output = [
            [triton.Tensor(tensor["name"], part) for part in np.split(output, split_indices)]
            for tensor, output in zip(self.config["output"], outputs, strict=True)
        ]
        return [triton.InferenceResponse(list(t)) for t in zip(*tensors_by_output, strict=True)]
