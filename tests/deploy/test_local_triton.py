"""The local Triton's emulated backends must reject what the native ones reject."""

import numpy as np
import pytest
from google.protobuf import text_format
from tritonclient.grpc import InferenceServerClient, InferInput, model_config_pb2
from tritonclient.utils import InferenceServerException

from endoserve_tools.processes import run_triton

DYNAMIC_BATCH = "(float[n, 2] x) => (float[n, 2] y) { y = Relu(x) }"
TWO_OUTPUTS = "(float[n, 2] x) => (float[n, 2] y, float[n, 2] z) { y = Relu(x) z = Neg(x) }"
X, Y, Z = ({"name": name, "data_type": "TYPE_FP32", "dims": [2]} for name in "xyz")
REVERSED_OUTPUTS = [Z, Y]
DEFAULT_CONFIG = {"backend": "onnxruntime", "max_batch_size": 4, "input": [X], "output": [Y]}
PADDING = {"ENABLE_BATCH_PADDING": {"string_value": "YES"}}
# Each model's graph, and its configuration's differences from DEFAULT_CONFIG.
MODELS = {
    "valid": (DYNAMIC_BATCH, {}),
    "fixed-batch": ("(float[1, 2] x) => (float[1, 2] y) { y = Relu(x) }", {}),
    "symbolic-output": ("(float[n, m] x) => (float[n, m] y) { y = Relu(x) }", {}),
    "wrong-name": ("(float[n, 2] x) => (float[n, 2] z) { z = Relu(x) }", {}),
    "wrong-type": ("(float[n, 2] x) => (float16[n, 2] y) { y = Cast<to = 10>(x) }", {}),
    "two-outputs": (TWO_OUTPUTS, {"output": REVERSED_OUTPUTS}),
    "openvino-two-outputs": (TWO_OUTPUTS, {"output": REVERSED_OUTPUTS, "backend": "openvino"}),
    "openvino": (DYNAMIC_BATCH, {"backend": "openvino"}),
    "openvino-padded": (DYNAMIC_BATCH, {"backend": "openvino", "parameters": PADDING}),
}


@pytest.fixture(scope="module")
def triton(torch, triton_repository, tmp_path_factory):
    import onnx

    repository = tmp_path_factory.mktemp("repository")
    for name, (graph, changes) in MODELS.items():
        (repository / name / "1").mkdir(parents=True)
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> test {graph}')
        onnx.save(model, repository / name / "1/model.onnx")
        config = model_config_pb2.ModelConfig(
            default_model_filename="model.onnx",
            **DEFAULT_CONFIG | changes,
        )
        (repository / name / "config.pbtxt").write_text(text_format.MessageToString(config))
    options = "--model-repository", repository, "--model-control-mode=explicit"
    with run_triton(*options) as server, InferenceServerClient(server.grpc_address) as client:
        yield client


def infer_ones(triton, name, batch_size, output_name="y"):
    tensor = InferInput("x", [batch_size, 2], "FP32")
    tensor.set_data_from_numpy(np.ones((batch_size, 2), np.float32))
    return triton.infer(name, [tensor]).as_numpy(output_name).tolist()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("fixed-batch", r"has shape \[1, 2\], but the configuration specifies \[-1, 2\]"),
        ("symbolic-output", r"'y': the graph has shape \[-1, -1\]"),
        ("wrong-name", "unexpected tensor 'y'"),
        ("wrong-type", r"has type TYPE_FP16"),
    ],
)
def test_onnxruntime_rejects_graph_that_differs_from_config(triton, name, message):
    with pytest.raises(InferenceServerException, match=message):
        triton.load_model(name)


def test_onnxruntime_turns_dynamic_batching_on(triton):
    triton.load_model("valid")
    assert triton.get_model_config("valid").config.HasField("dynamic_batching")
    assert infer_ones(triton, "valid", 3) == [[1, 1]] * 3


@pytest.mark.parametrize("name", ["two-outputs", "openvino-two-outputs"])
def test_outputs_are_matched_by_name(triton, name):
    triton.load_model(name)
    assert infer_ones(triton, name, 4, "y") == [[1, 1]] * 4
    assert infer_ones(triton, name, 4, "z") == [[-1, -1]] * 4


def test_openvino_requires_full_batches_or_padding(triton):
    triton.load_model("openvino")
    assert infer_ones(triton, "openvino", 4) == [[1, 1]] * 4
    with pytest.raises(InferenceServerException, match="expected batch size 4, got 1"):
        infer_ones(triton, "openvino", 1)
    triton.load_model("openvino-padded")
    assert infer_ones(triton, "openvino-padded", 1) == [[1, 1]]
