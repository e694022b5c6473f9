"""Benchmarks of the papers' systems as served, against unoptimized implementations."""

import asyncio
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from endoserve.analysis.features.bleeding import WINDOW_SIZE, split_gray_windows
from endoserve.analysis.features.texture import GRAY_LEVEL_COUNT
from endoserve.analysis.options import AnalysisOptions
from endoserve.analysis.pipeline import Pipeline
from endoserve.analysis.postprocessing.bleeding import build_bleeding
from endoserve.analysis.postprocessing.model_output import ModelOutput
from endoserve.analysis.preprocessing import build_view_input
from endoserve.arrays import Array
from endoserve.backends.embedded import EmbeddedBackend
from endoserve.datasets.manifest import ManifestRow, read_manifest
from endoserve.evaluation.evaluator import evaluate_rows
from endoserve.frames.decoders.image import decode_image
from endoserve.frames.frame import Frame
from endoserve.frames.resolution import resize_image
from endoserve.models.card import ModelCard
from endoserve.models.store import load_profile
from endoserve.settings import PipelineSettings
from endoserve.streams.analyzer import Analyzer, LocalAnalyzer, create_local_analyzer
from endoserve.v1.frame_analysis_pb2 import ANALYSIS_POLYPS
from endoserve_tools.benchmarks.inputs import load_full_hd_frames
from endoserve_tools.benchmarks.serving import measure_load, read_resident_mb
from endoserve_tools.benchmarks.timing import measure_median_ms
from endoserve_tools.load.generator import Workload
from endoserve_tools.processes import run_service

# The detector paper trains at 384x288, and its Figure 2 tests at 800x600.
PAPER_DETECTOR_SIZES_WH = (800, 600), (384, 288)
PAPER_INPUT_SIZES_WH = {"localizer": (384, 288), "pathology": (299, 299)}
CAPSULE_SIZE = 288
EAGER_TIMEOUT_S = 600
SAMPLED_ROW_COUNT = 16
SCIKIT_IMAGE_FEATURES = (
    *("ASM", "entropy", "dissimilarity", "contrast", "homogeneity"),
    *("correlation", "mean", "variance", "energy"),
)


def benchmark_profiles(data_directory: Path) -> Iterator[str]:
    """Measures each profile's latency, against `reference` in eager PyTorch."""
    frames, medians_ms = load_full_hd_frames(data_directory), {}
    for profile in ("realtime", "fast", "cluster", "reference"):
        with run_service("--profile", profile) as service:
            measurement = measure_load(service, frames, Workload(duration_s=8))
            medians_ms[profile] = measurement.median_ms
            yield f"{profile}: {measurement.format_latency()}; {read_resident_mb(service)} MB"
    for width, height in PAPER_DETECTOR_SIZES_WH:
        pipeline = _build_eager_pipeline(PAPER_INPUT_SIZES_WH | {"detector": (width, height)})
        jpegs = [frame.encoded for frame in frames]
        eager_ms = measure_median_ms(partial(_analyze_jpeg, pipeline), jpegs)
        ratios = ", ".join(f"{eager_ms / ms:.1f} times {name}" for name, ms in medians_ms.items())
        yield (
            f"reference in eager PyTorch, detector at {width}x{height}: "
            f"median {eager_ms:.0f} ms; {ratios}"
        )


def _build_eager_pipeline(input_sizes_wh: dict[str, tuple[int, int]]) -> Pipeline:
    from endoserve_tools.eager import EagerBackend  # Imports torch.

    def resize_input(card: ModelCard) -> ModelCard:
        width, height = input_sizes_wh.get(card.role, card.input.size_wh)
        resized = card.input.model_copy(update={"width": width, "height": height})
        return card.model_copy(update={"input": resized})

    models = load_profile("reference")
    cards = [resize_input(model.active_card) for model in models]
    return Pipeline(cards, EagerBackend(models), EAGER_TIMEOUT_S)


def _analyze_jpeg(pipeline: Pipeline, jpeg: bytes) -> None:
    asyncio.run(pipeline.analyze(partial(decode_image, jpeg, full_size=True), AnalysisOptions()))


def evaluate_polyps(analyzer: Analyzer, rows: list[ManifestRow]) -> dict[str, dict[str, float]]:
    """Returns the point estimates of the polyp metrics, by set name and metric name."""
    results = asyncio.run(evaluate_rows(analyzer, rows, analyses=[ANALYSIS_POLYPS]))
    return {
        set_name: {name: estimate.value for name, estimate in metrics.figures.items()}
        for set_name, metrics in results.items()
    }


def benchmark_eager_accuracy(data_directory: Path) -> Iterator[str]:
    """Compares `reference`'s F1 as served and in eager PyTorch.

    Both use the training input size: the papers' sizes would lower only the eager result.
    """
    rows = read_manifest(data_directory / "manifest.csv")
    rows = [row for row in rows if row.split == "test" and row.set in ("kvasir-seg", "polypgen")]
    analyzers = {
        "as served": create_local_analyzer(PipelineSettings(profile="reference")),
        "in eager PyTorch": LocalAnalyzer(_build_eager_pipeline({})),
    }
    for name, analyzer in analyzers.items():
        results = evaluate_polyps(analyzer, rows)
        scores = (f"{set_name} {metrics['f1']:.3f}" for set_name, metrics in results.items())
        yield f"reference's F1 {name}: {', '.join(scores)}"


def benchmark_bleeding_features(data_directory: Path) -> Iterator[str]:
    """Measures the bleeding paper's system, against texture features from scikit-image."""
    (model,) = (model for model in load_profile("reference") if "bleeding" in model.roles)
    card, backend = model.card, EmbeddedBackend([model])
    rows = [r for r in read_manifest(data_directory / "manifest.csv") if r.modality == "capsule"]
    images = [resize_image(row.read_frame().rgb, (CAPSULE_SIZE,) * 2) for row in rows[::20]]

    def detect_bleeding(rgb: Array) -> None:
        frame = Frame(rgb, CAPSULE_SIZE, CAPSULE_SIZE)
        (probabilities,) = backend.infer_sync(card, build_view_input(card, frame)[None])
        build_bleeding(ModelOutput(card, probabilities), frame, AnalysisOptions("capsule"))

    served_ms = measure_median_ms(detect_bleeding, images)
    yield f"both phases: median {served_ms:.1f} ms"

    window_shape = WINDOW_SIZE, WINDOW_SIZE
    grays = [cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) for rgb in images[::20]]
    tiles = [split_gray_windows(gray).reshape(-1, *window_shape) for gray in grays]
    tiled_ms = measure_median_ms(_compute_scikit_image_features, tiles)
    yield f"scikit-image on the same windows: {tiled_ms:.0f} ms, {tiled_ms / served_ms:.0f} times"

    # The paper uses one window per pixel. A band of rows is timed, and extrapolated to the frame.
    levels = grays[0] // (256 // GRAY_LEVEL_COUNT)
    windows = np.lib.stride_tricks.sliding_window_view(levels, window_shape)
    band = windows[130 : 130 + SAMPLED_ROW_COUNT].reshape(-1, *window_shape).copy()
    band_ms = measure_median_ms(_compute_scikit_image_features, [band])
    dense_ms = band_ms * len(windows) / SAMPLED_ROW_COUNT
    yield f"on one window per pixel: {dense_ms:.0f} ms, {dense_ms / served_ms:.0f} times"


def _compute_scikit_image_features(windows: Array) -> None:
    """Computes only the nine features that scikit-image implements, with no classifier."""
    from skimage.feature import graycomatrix, graycoprops

    for window in windows:
        matrix = graycomatrix(window, [1], [0], GRAY_LEVEL_COUNT, normed=True)
        for name in SCIKIT_IMAGE_FEATURES:
            graycoprops(matrix, name)
