"""The FP16 exports give float32's findings when every tensor is rounded as on a GPU."""

import asyncio

import numpy as np
import pytest

from endoserve.analysis.options import AnalysisOptions
from endoserve.analysis.pipeline import Pipeline
from endoserve.datasets.manifest import read_manifest
from endoserve.frames.frame import Frame
from endoserve.models.store import load_profile
from tests.support.agreement import assert_findings_agree_across_precisions
from tests.support.exports import build_test_frames
from tests.support.samples import build_request

onnx = pytest.importorskip("onnx", reason="requires the train extra: make install-train")
onnxruntime = pytest.importorskip("onnxruntime", reason="requires the train extra")

from tests.support.half_precision import create_half_precision_session  # noqa: E402

OVERFLOWING_GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
square_and_divide (float[3] x) => (float[3] y) {
    half = Cast <to = 10> (x)
    square = Mul(half, half)
    quotient = Div(square, half)
    y = Cast <to = 1> (quotient)
}
"""


class SessionBackend:
    def __init__(self, models, create_session, filename):
        self._sessions = {m.card.name: create_session(m.get_export_path(filename)) for m in models}

    async def infer(self, card, inputs, deadline):
        names = [spec.name for spec in card.outputs]
        return dict(zip(names, self._sessions[card.name].run(names, inputs), strict=True))

    async def close(self):
        pass


def assert_half_precision_findings_agree(models, frames):
    async def analyze_frames(create_session, filename):
        backend = SessionBackend(models, create_session, filename)
        pipeline = Pipeline([model.active_card for model in models], backend, model_timeout_s=300)
        options = AnalysisOptions.from_message(build_request())
        findings = [await pipeline.analyze(lambda frame=frame: frame, options) for frame in frames]
        await pipeline.close()
        return findings

    expected = asyncio.run(analyze_frames(onnxruntime.InferenceSession, "fp32.onnx"))
    actual = asyncio.run(analyze_frames(create_half_precision_session, "fp16.onnx"))
    assert any(findings.polyps for findings in expected)
    assert any(findings.bleeding.detected for findings in expected)
    for expected_findings, actual_findings in zip(expected, actual, strict=True):
        assert actual_findings.quality == expected_findings.quality
        assert_findings_agree_across_precisions(expected_findings, actual_findings)


def build_extreme_frames():
    """Return the frames with the largest activations, and the smallest variances."""
    noise = np.random.default_rng(0).integers(0, 2, (320, 320, 3), np.uint8) * 255
    return [Frame(rgb, 320, 320) for rgb in (noise, noise * 0, noise | 255)]


def test_emulation_rounds_and_overflows(tmp_path):
    path = tmp_path / "fp16.onnx"
    onnx.save(onnx.parser.parse_model(OVERFLOWING_GRAPH), path)
    x = np.array([1.0001, 1e-4, 300], np.float32)
    (y,) = create_half_precision_session(path).run(None, {"x": x})
    assert y.tolist() == [1, 0, np.inf]


def test_realtime_findings_match_float32(exports_directory):
    models = load_profile("realtime", None, exports_directory)
    assert_half_precision_findings_agree(models, build_test_frames() + build_extreme_frames())


@pytest.mark.full
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("profile", ["realtime", "fast", "cluster", "reference"])
def test_findings_match_float32_on_real_frames(data_directory, profile):
    rows = [row for row in read_manifest(data_directory / "manifest.csv") if row.split == "train"]
    frames = [row.read_frame() for row in rows[:: len(rows) // 12]]
    frames += build_test_frames() + build_extreme_frames()
    assert_half_precision_findings_agree(load_profile(profile), frames)
