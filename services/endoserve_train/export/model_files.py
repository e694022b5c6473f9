"""Writes a trained network's weights and its graph for CPUs."""

from collections.abc import Sequence

from torch import nn

from endoserve.arrays import Array
from endoserve.models.card import GRAPH_FILENAME, WEIGHTS_FILENAME
from endoserve.models.store import Model, compute_sha256
from endoserve.serialization.files import write_file
from endoserve_train.architectures.config import ModelConfig
from endoserve_train.architectures.weights import serialize_weights
from endoserve_train.export.cards import update_card
from endoserve_train.export.graphs import export_onnx
from endoserve_train.export.quantization import RANGES_FILENAME, QuantizationScope, quantize_graph


def write_model_files(
    network: nn.Module, model: Model, scope: QuantizationScope | None, samples: Sequence[Array]
) -> Model:
    """Fills the empty `model.directory`, and returns `model` with the files' hashes in its card.

    The nodes in `scope` are quantized, calibrated on `samples`. A lite model's graph is stored in
    its directory. Any other is too large for that: it goes to the build directory, and the model's
    directory gets the activation ranges from which it can be rebuilt.
    """
    directory, config = model.directory, ModelConfig.from_card(model.card)
    is_lite = config.system == "lite"
    write_file(directory / WEIGHTS_FILENAME, serialize_weights(network, config))
    graph = export_onnx(network, config)
    if scope is None:
        cpu_graph = graph.SerializeToString()
    else:
        ranges_path = None if is_lite else directory / RANGES_FILENAME
        cpu_graph = quantize_graph(graph, scope, samples, ranges_path)
    if is_lite:
        write_file(directory / GRAPH_FILENAME, cpu_graph)
    hashes = {path.name: compute_sha256(path) for path in sorted(directory.iterdir())}
    model = update_card(model, sha256=hashes)
    if not is_lite:  # the build directory's name depends on the hashes
        write_file(model.build_directory / GRAPH_FILENAME, cpu_graph)
    return model
