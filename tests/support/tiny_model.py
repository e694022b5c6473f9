"""A model with two outputs whose values are easy to predict, and a client for any backend."""

import asyncio
import warnings
from contextlib import asynccontextmanager

import numpy as np
import pytest

from endoserve.backends.factory import create_backend
from endoserve.models.card import InputSpec, ModelCard, OutputSpec
from endoserve.models.store import Model, compute_sha256, load_profile
from endoserve.serialization.files import copy_file
from endoserve.settings import PipelineSettings
from tests.support.fakes import add_extra_roles

# The outputs are declared in the reverse of the card's order: backends must match them by name.
GRAPH_SOURCE = """
<ir_version: 8, opset_import: ["" : 17]>
tiny (uint8[batch, 4, 6, 3] image) => (float[batch, 3] scene, float[batch, 4, 6] probability) {
    maximum = Constant <value = float {255}> ()
    pixels = Cast <to = 1> (image)
    scaled = Div(pixels, maximum)
    probability = ReduceMean <axes = [3], keepdims = 0> (scaled)
    scene = ReduceMax <axes = [1, 2], keepdims = 0> (scaled)
}
"""
IMAGES = np.random.default_rng(0).integers(0, 256, (6, 4, 6, 3), np.uint8)


def write_tiny_model(directory, name="tiny"):
    """Write the model's graph, also as each ONNX export, and return the model."""
    onnx = pytest.importorskip("onnx", reason="requires the train extra: make install-train")
    graph_path = directory / name / "model.onnx"
    graph_path.parent.mkdir(parents=True)
    onnx.save(onnx.parser.parse_model(GRAPH_SOURCE), graph_path)
    fields = {
        "name": name,
        "input": InputSpec(name="image", width=6, height=4),
        "output": OutputSpec(name="probability", kind="map", width=6, height=4),
        "sha256": {"model.onnx": compute_sha256(graph_path)},
    }
    card = ModelCard.model_validate(dict(load_profile("realtime")[0].card) | fields)
    card = add_extra_roles(card, "scene", scene_labels=["capsule", "upper_gi", "cecum"])
    model = Model(graph_path.parent, card, directory / "exports")
    for filename in ("fp32.onnx", "fp16.onnx"):
        copy_file(graph_path, model.build_directory / filename)
    return model


def write_tiny_torchscript(model):
    """Write the model's TorchScript export, and return its path."""
    import torch

    def compute_outputs(image):
        scaled = image.float() / 255
        return scaled.mean(3), scaled.amax((1, 2))

    class Network(torch.nn.Module):
        forward = staticmethod(compute_outputs)

    path = model.build_directory / "model.pt"
    with warnings.catch_warnings(action="ignore"):  # tracing is deprecated
        torch.jit.trace(Network(), torch.from_numpy(IMAGES)).save(path)
    return path


@asynccontextmanager
async def open_backend(model, **settings):
    backend = create_backend(PipelineSettings(**settings), [model])
    try:
        yield backend
    finally:
        await backend.close()


async def wait_until_async(condition):
    """Poll `condition` without blocking the event loop, on which a backend's probes run."""
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.01)


async def assert_outputs_correct(backend, card):
    """Assert that a batch returns exactly the card's outputs, in the order of its images."""
    await wait_until_async(backend.is_ready)
    tensors = await backend.infer(card, {"image": IMAGES}, asyncio.get_running_loop().time() + 60)
    expected = {"probability": IMAGES.mean(3) / 255, "scene": IMAGES.max((1, 2)) / 255}
    assert list(tensors) == [spec.name for spec in card.outputs]
    for name, tensor in tensors.items():
        np.testing.assert_allclose(tensor, expected[name], atol=1e-6)
