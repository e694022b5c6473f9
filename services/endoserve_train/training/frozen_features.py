"""Runs a network's frozen stages on OpenVINO, which is twice as fast as PyTorch on a CPU."""

from collections.abc import Callable

import numpy as np
import openvino
import torch
from torch import Tensor, nn

from endoserve.arrays import Array
from endoserve_train.architectures.config import ModelConfig
from endoserve_train.architectures.multitask import MultitaskLocalizer, MultitaskOutput
from endoserve_train.architectures.scene_pyramid import ScenePyramidLocalizer
from endoserve_train.export.graphs import export_module
from endoserve_train.export.quantization import QuantizationScope, quantize_graph
from endoserve_train.training.loop import autocast_on_gpu


def compile_frozen_stages(
    stages: nn.ModuleList, samples: list[Array], *, int8: bool, thread_count: int = 0
) -> Callable[[Array], list[Tensor]]:
    """Returns a function from one image, of the size of `samples`, to each stage's HWC features.

    With `int8`, the stages are calibrated on `samples`. A `thread_count` of 0 uses every core.
    """
    output_names = [f"level{index}" for index in range(len(stages))]
    graph = export_module(stages, torch.from_numpy(np.stack([samples[0]] * 2)), "rgb", output_names)
    core = openvino.Core()
    model = core.read_model(
        quantize_graph(graph, QuantizationScope(), samples) if int8 else graph.SerializeToString()
    )
    model.reshape([1, *samples[0].shape])
    processor = openvino.preprocess.PrePostProcessor(model)
    for name in output_names:
        processor.output(name).postprocess().convert_layout([0, 2, 3, 1])
    properties = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": thread_count,
        "ENABLE_CPU_PINNING": False,
    }
    compiled = core.compile_model(processor.build(), "CPU", properties)

    def compute_features(rgb: Array) -> list[Tensor]:
        outputs = compiled(np.ascontiguousarray(rgb[None]))
        return [torch.from_numpy(outputs[name][0]) for name in output_names]

    return compute_features


def compile_forward_pass(
    network: MultitaskLocalizer, config: ModelConfig, device: str
) -> Callable[[Tensor], MultitaskOutput]:
    """Returns the fastest equivalent of `compute_outputs`, with only the maps that are trained."""
    if isinstance(network, ScenePyramidLocalizer):
        run_trunk = compile_trunk(network, config.input_size, device)
        return lambda rgb: network.decode_levels(run_trunk(rgb))

    def compute_outputs(rgb: Tensor) -> MultitaskOutput:
        with autocast_on_gpu(device):
            output = network.compute_outputs(rgb)
        return output._replace(maps=output.maps[:, : config.map_count])

    return compute_outputs


def compile_trunk(
    network: ScenePyramidLocalizer, size: int, device: str
) -> Callable[[Tensor], list[Tensor]]:
    """Returns the fastest equivalent of the trunk on `device`, for float images of `size` px."""
    if device != "cpu":
        return network.localizer.trunk
    sample = np.zeros((size, size, 3), np.float32)
    compute_features = compile_frozen_stages(network.get_frozen_stages(), [sample], int8=False)

    def compute_levels(rgb: Tensor) -> list[Tensor]:
        levels = zip(*map(compute_features, rgb.numpy()), strict=True)
        return network.compute_levels([torch.stack(level).permute(0, 3, 1, 2) for level in levels])

    return compute_levels
