"""Generates a Triton model repository from model cards."""

from pathlib import Path
from typing import Literal

from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2 as config_pb

from endoserve.models.card import ModelCard
from endoserve.models.store import Model
from endoserve.serialization.files import copy_file, write_file

# Only fp16 runs on GPUs.
Precision = Literal["int8", "fp32", "fp16", "torchscript"]

_TRITON_BACKENDS: dict[Precision, str] = {
    "int8": "openvino",
    "fp32": "onnxruntime",
    "fp16": "onnxruntime",
    "torchscript": "pytorch",
}
_EXPORT_FILENAMES: dict[Precision, str] = {
    "fp32": "fp32.onnx",
    "fp16": "fp16.onnx",
    "torchscript": "model.pt",
}
# CPUs with AMX default to bf16, which changes the results.
_OPENVINO_PARAMETERS = {"INFERENCE_PRECISION_HINT": {"string_value": "FP32"}}


def write_repository(models: list[Model], repository: Path, precision: Precision) -> None:
    """Writes each model's graph and `config.pbtxt` into the `repository` directory.

    Existing models are kept, so one repository can serve both versions during a rollout.
    """
    graph_paths = [_get_graph_path(model, precision) for model in models]  # before any write
    for model, graph_path in zip(models, graph_paths, strict=True):
        directory, filename = repository / model.card.served_name, f"model{graph_path.suffix}"
        # One configuration applies to every version, and a served name has one set of weights.
        versions = {path.name for path in directory.glob("*/") if path.name.isdecimal()}
        for version in versions | {str(model.card.version)}:
            copy_file(graph_path, directory / version / filename)
        config = _build_config(model.card, precision, filename)
        write_file(directory / "config.pbtxt", text_format.MessageToString(config))


def _get_graph_path(model: Model, precision: Precision) -> Path:
    if precision == "int8":
        return model.get_graph_path()
    return model.get_export_path(_EXPORT_FILENAMES[precision])


def _build_config(card: ModelCard, precision: Precision, filename: str) -> config_pb.ModelConfig:
    input_type = "TYPE_FP32" if card.input.features else "TYPE_UINT8"
    input_tensor = {"data_type": input_type, "dims": card.input.item_shape}
    return config_pb.ModelConfig(
        name=card.served_name,
        backend=_TRITON_BACKENDS[precision],
        default_model_filename=filename,
        # The OpenVINO backend accepts only batches of exactly this size. Above 1, the native
        # backends also enable dynamic batching, and ONNX Runtime's CUDA provider then rebuilds its
        # convolution plans whenever the batch size changes.
        max_batch_size=1,
        version_policy={"all": {}},
        input=[{"name": card.input.name, **input_tensor}],
        # The PyTorch backend maps TorchScript's output tuple to this list by index.
        output=[
            {"name": spec.name, "data_type": "TYPE_FP32", "dims": spec.item_shape}
            for spec in card.outputs
        ],
        instance_group=[
            {"kind": "KIND_GPU", "count": 2} if precision == "fp16" else {"kind": "KIND_CPU"}
        ],
        parameters=_OPENVINO_PARAMETERS if precision == "int8" else None,
        model_warmup=[
            {
                "name": "black image",
                "batch_size": 1,
                "inputs": {card.input.name: {**input_tensor, "zero_data": True}},
            }
        ],
    )
