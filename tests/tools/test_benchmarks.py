"""The benchmarks' own logic. No test here asserts a timing."""

import re
from dataclasses import replace

import pytest

from endoserve.errors import BadInputError, ConfigurationError, ModelError
from endoserve.models.store import load_profile
from endoserve_tools.benchmarks import null_server
from endoserve_tools.benchmarks.command import run_benchmarks
from endoserve_tools.benchmarks.gpu import benchmark_exports, describe_difference
from endoserve_tools.benchmarks.onnx_backend import CPU_PROVIDER, OnnxRuntimeBackend
from endoserve_tools.benchmarks.serving import TOOLS_ENV
from endoserve_tools.load.frames import load_frames
from endoserve_tools.processes import run_service
from tests.support.calls import analyze_frame
from tests.support.samples import build_request, encode_image, render_clean_screen


@pytest.fixture
def models(torch, tmp_path):
    """`realtime`, with its shipped graphs in place of the float exports, which build slowly."""
    models = [replace(model, exports_directory=tmp_path) for model in load_profile("realtime")]
    for model in models:
        model.build_directory.mkdir()
        for filename in ("fp16.onnx", "fp32.onnx"):
            (model.build_directory / filename).write_bytes(model.get_graph_path().read_bytes())
    return models


def test_gpu_benchmark_times_each_model_and_fan_out(models):
    lines = list(benchmark_exports(models, load_frames(), CPU_PROVIDER, duration_s=0))
    assert lines[0].endswith("agrees with fp32 on 1 of 1 frames")
    timed = [line.partition(":")[0] for line in lines if re.search(r"p95 [\d.]+ ms", line)]
    assert timed[:-2] == [model.card.name for model in models]
    assert timed[-2:] == ["fan-out, one frame at a time", "fan-out, 16 frames at a time"]


def test_gpu_benchmark_fails_if_fp16_misses_polyp(models):
    import onnx

    (localizer,) = (model for model in models if model.card.role == "localizer")
    path, output_name = localizer.get_export_path("fp16.onnx"), localizer.card.output.name
    graph = onnx.load(path)
    (producer,) = (node for node in graph.graph.node if output_name in node.output)
    producer.output[0] = "original"
    graph.graph.node.append(onnx.helper.make_node("Sub", ["original"] * 2, [output_name]))
    onnx.save(graph, path)
    lines = []
    with pytest.raises(ModelError, match="differ from fp32 on 1 frames"):
        lines.extend(benchmark_exports(models, load_frames(), CPU_PROVIDER, duration_s=0))
    assert "agrees with fp32 on 0 of 1 frames" in lines[0]


def test_missing_provider_is_an_error_instead_of_cpu_fallback(models):
    with pytest.raises(ConfigurationError, match="has no MissingExecutionProvider"):
        OnnxRuntimeBackend(models, "fp16.onnx", "MissingExecutionProvider")


@pytest.mark.parametrize(
    ("message", "field", "change"),
    [("pathology", "label", 1), ("pathology", "adenoma_probability", 0.02), ("box", "y_max", 30)],
)
def test_polyp_differences_are_named(service, message, field, change):
    expected = analyze_frame(service, build_request())
    actual = type(expected).FromString(expected.SerializeToString())
    assert describe_difference(expected, actual) is None
    changed = getattr(actual.polyps[0], message)
    setattr(changed, field, getattr(changed, field) + change)
    assert describe_difference(expected, actual).startswith(f"{message}.{field} is ")


def test_null_backend_returns_each_frames_real_findings(service):
    requests = [build_request(), build_request(encode_image(render_clean_screen()))] * 2
    with run_service(env=TOOLS_ENV, main_module=null_server.__name__) as null_service:
        results, miss_counts = [], []
        for request in requests:
            results.append(analyze_frame(null_service, request))
            miss_counts.append(null_service.log.count(null_server.CACHE_MISS_MESSAGE))
    assert miss_counts[0] < miss_counts[1] == miss_counts[3]
    assert [len(findings.polyps) for findings in results] == [1, 0, 1, 0]
    assert describe_difference(analyze_frame(service, requests[0]), results[2]) is None


def test_unknown_benchmark_is_rejected_before_any_runs(capsys):
    with pytest.raises(BadInputError, match="unknown benchmark 'latancy'"):
        run_benchmarks(["faults", "latancy"])
    assert not capsys.readouterr().out
