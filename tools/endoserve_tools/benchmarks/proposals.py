"""Benchmark of the detector's accuracy against its latency, by number of region proposals."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from endoserve.backends.embedded import EmbeddedBackend
from endoserve.datasets.manifest import read_manifest, select_polyp_rows
from endoserve.models.card import GRAPH_FILENAME
from endoserve.models.store import Model, load_profile
from endoserve.serialization.files import write_atomically, write_file
from endoserve.settings import PipelineSettings
from endoserve.streams.analyzer import create_local_analyzer
from endoserve_tools.benchmarks.papers import evaluate_polyps
from endoserve_tools.benchmarks.timing import measure_median_ms

PROPOSAL_COUNTS = (1, 25, 50, 100, 200, 300)
METRIC_NAMES = ("f1", "recall", "precision", "detection_f1", "mean_distance_px")
PLOT_PATH = Path("build/proposals.svg")


def benchmark_proposal_counts(data_directory: Path) -> Iterator[str]:
    """Exports the detector with each proposal count, and evaluates it on half of `val`."""
    (shipped,) = (model for model in load_profile("reference") if "detector" in model.roles)
    rows = select_polyp_rows(read_manifest(data_directory / "manifest.csv"))
    rows = [row.model_copy(update={"set": "val"}) for row in rows if row.split == "val"][::2]
    batches = [row.read_frame().get_view(shipped.card.input.size_wh)[None] for row in rows[::20]]
    points = []
    for proposal_count in PROPOSAL_COUNTS:
        with tempfile.TemporaryDirectory() as directory:
            model = _export_detector(shipped, proposal_count, Path(directory))
            infer = partial(EmbeddedBackend([model]).infer_sync, model.card)
            latency_ms = measure_median_ms(infer, batches)
            analyzer = create_local_analyzer(PipelineSettings(), [model])
            metrics = evaluate_polyps(analyzer, rows)["val"]
        points.append((proposal_count, latency_ms, metrics["f1"]))
        summary = ", ".join(f"{name} {metrics[name]:.3f}" for name in METRIC_NAMES)
        yield f"{proposal_count}: {latency_ms:.0f} ms; {summary}"
    _plot_tradeoff(points)
    yield f"wrote {PLOT_PATH}"


def _export_detector(shipped: Model, proposal_count: int, exports_directory: Path) -> Model:
    from endoserve_train.architectures.config import ModelConfig
    from endoserve_train.architectures.weights import load_network
    from endoserve_train.export.graphs import build_cpu_graph, export_onnx

    training = shipped.card.training | {"proposals": proposal_count}
    card = shipped.card.model_copy(update={"training": training})
    model = replace(shipped, card=card, exports_directory=exports_directory)
    graph = export_onnx(load_network(model), ModelConfig.from_card(card))
    write_file(model.build_directory / GRAPH_FILENAME, build_cpu_graph(graph, model))
    return model


def _plot_tradeoff(points: list[tuple[int, float, float]]) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure((6, 3.2), layout="constrained")
    axes = figure.subplots()
    _, latencies_ms, f1_scores = zip(*points, strict=True)
    axes.plot(latencies_ms, f1_scores, marker="o")
    for proposal_count, latency_ms, f1 in points:
        label = str(proposal_count)
        axes.annotate(label, (latency_ms, f1), xytext=(5, -13), textcoords="offset points")
    axes.set(xlabel="int8 latency (ms)", ylabel="localization F1, half of val", title="Proposals")
    axes.margins(0.08, 0.15)
    axes.grid(alpha=0.3)
    with rc_context({"svg.fonttype": "none"}), write_atomically(PLOT_PATH) as temporary_path:
        figure.savefig(temporary_path, format="svg", metadata={"Date": None})
