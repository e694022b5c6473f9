"""Compares a model's exports with its eager PyTorch network.

Only the functions that run a network import torch or ONNX Runtime.
"""

import asyncio
import itertools

import cv2
import numpy as np

from endoserve.analysis.options import AnalysisOptions
from endoserve.analysis.pipeline import Pipeline
from endoserve.analysis.preprocessing import build_view_input
from endoserve.frames.frame import Frame
from endoserve.frames.messages import decode_frame
from tests.support.agreement import CROSS_PRECISION_PROBABILITY_TOLERANCE
from tests.support.samples import compute_iou, render_clean_screen, render_screen

FLOAT32_TOLERANCE = 1e-3
FLOAT16_TOLERANCE = 0.05
MIN_INT8_MAP_IOU = 0.95
MIN_INSTANCE_SCORE = 0.5
SCORE_COLUMN = 4
# Rounding moves a box by less than this fraction of the input size.
MAX_BOX_ROUNDING_ERROR = 0.002
NMS_IOU, MAX_IOU_ROUNDING_ERROR = 0.3, 0.001
MIN_CANDIDATE_BOX_IOU = 0.75
MIN_CANDIDATE_MASK_IOU = 0.85


def build_test_frames():
    """Return synthetic frames of three sizes, with no polyp, one and two."""
    view = render_screen(blood=False)[:, 285:]
    images = (
        render_clean_screen((640, 480)),
        render_screen((1280, 720)),
        np.hstack([view, view[:, ::-1]]),
    )
    return [Frame(rgb, *rgb.shape[1::-1]) for rgb in images]


def run_eager_network(model, batch):
    """Return the float network's outputs by name. An R-CNN's is a list of rows for each image.

    An R-CNN runs through torchvision's own code, not through the fixed-shape code that is exported.
    """
    import torch

    from endoserve_tools.eager import build_detection_rows
    from endoserve_train.architectures.config import ModelConfig
    from endoserve_train.architectures.weights import load_network

    card, network = model.card, load_network(model)
    with torch.inference_mode():
        if card.output.kind == "instances":
            detections, _ = network(torch.from_numpy(batch))
            return {card.output.name: [build_detection_rows(card, each) for each in detections]}
        return _run_module(card, ModelConfig.from_card(card).wrap_for_serving(network), batch)


def _run_module(card, module, batch):
    import torch

    with torch.inference_mode():
        result = module(torch.from_numpy(batch))
    tensors = [result] if isinstance(result, torch.Tensor) else result
    return {spec.name: tensor.numpy() for spec, tensor in zip(card.outputs, tensors, strict=True)}


def _run_session(card, session, inputs):
    names = [spec.name for spec in card.outputs]
    return dict(zip(names, session.run(names, inputs), strict=True))


def assert_exports_agree(model, frames=None):
    """Assert that every output of TorchScript, fp32 and fp16 matches the eager network's.

    For an R-CNN, return the number of confident instances in each frame.
    """
    import onnxruntime
    import torch

    card = model.card
    batch = np.stack([build_view_input(card, frame) for frame in frames or build_test_frames()])
    expected = run_eager_network(model, batch)
    torchscript = torch.jit.load(model.get_export_path("model.pt"))
    outputs_by_file = {"model.pt": _run_module(card, torchscript, batch)}
    for name in ("fp32.onnx", "fp16.onnx"):
        session = onnxruntime.InferenceSession(model.get_export_path(name))
        outputs_by_file[name] = _run_session(card, session, {card.input.name: batch})
    for (name, outputs), spec in itertools.product(outputs_by_file.items(), card.outputs):
        actual, is_float16 = outputs[spec.name], name == "fp16.onnx"
        assert actual.dtype == np.float32, (name, spec.name)
        assert actual.shape == (len(batch), *spec.item_shape), (name, spec.name)
        if spec.kind == "instances":
            for expected_rows, actual_rows in zip(expected[spec.name], actual, strict=True):
                assert_instances_agree(expected_rows, actual_rows, is_float16=is_float16)
        else:
            tolerance = FLOAT16_TOLERANCE if is_float16 else FLOAT32_TOLERANCE
            assert np.abs(actual - expected[spec.name]).max() < tolerance, (name, spec.name)
    if card.output.kind == "instances":
        return [_count_instances(rows, MIN_INSTANCE_SCORE) for rows in expected[card.output.name]]
    return None


def assert_instances_agree(expected_rows, actual_rows, *, is_float16):
    """Assert that two outputs for one image have the same confident instances."""
    tolerance = FLOAT16_TOLERANCE if is_float16 else FLOAT32_TOLERANCE
    for all_rows, other_rows in ((expected_rows, actual_rows), (actual_rows, expected_rows)):
        rows = _drop_borderline_rows(all_rows) if is_float16 else all_rows
        # Rounding can move a score across MIN_INSTANCE_SCORE, but not by more than the tolerance.
        assert _count_instances(rows, MIN_INSTANCE_SCORE + tolerance) <= _count_instances(
            other_rows, MIN_INSTANCE_SCORE
        )
        for row in rows[rows[:, SCORE_COLUMN] > MIN_INSTANCE_SCORE]:
            assert len(other_rows)
            match = other_rows[np.abs(other_rows - row)[:, : SCORE_COLUMN + 1].max(1).argmin()]
            if is_float16 and np.abs(match - row)[:SCORE_COLUMN].max() > MAX_BOX_ROUNDING_ERROR:
                _assert_candidates_agree(row, match)
            else:
                assert np.abs(match - row).max() < tolerance


def _drop_borderline_rows(rows):
    """Drop the boxes that non-maximum suppression kept by less than float16's rounding error."""
    kept_rows = rows[rows[:, SCORE_COLUMN] > 0]
    boxes = kept_rows[:, :SCORE_COLUMN]
    indices = [
        index
        for index, box in enumerate(boxes)
        if all(
            abs(compute_iou(box, other) - NMS_IOU) > MAX_IOU_ROUNDING_ERROR
            for other in boxes[:index]
        )
    ]
    return kept_rows[indices]


def _assert_candidates_agree(row, other_row):
    """Assert that two different candidate boxes describe the same polyp.

    Where overlapping candidates have nearly equal scores, float16 rounding changes which of them
    non-maximum suppression keeps. A mask is relative to its own box, so the two masks can only be
    compared in image coordinates.
    """
    assert abs(row[SCORE_COLUMN] - other_row[SCORE_COLUMN]) < FLOAT16_TOLERANCE
    assert compute_iou(row[:SCORE_COLUMN], other_row[:SCORE_COLUMN]) >= MIN_CANDIDATE_BOX_IOU
    if len(row) > SCORE_COLUMN + 1:
        assert _compute_map_iou(_paste_mask(row), _paste_mask(other_row)) >= MIN_CANDIDATE_MASK_IOU


def _paste_mask(row, image_size=512):
    x_min, y_min, x_max, y_max = np.rint(row[:SCORE_COLUMN] * image_size).astype(int)
    mask = row[SCORE_COLUMN + 1 :]
    mask = mask.reshape(round(len(mask) ** 0.5), -1)
    image = np.zeros((image_size, image_size), np.float32)
    image[y_min:y_max, x_min:x_max] = cv2.resize(mask, (x_max - x_min, y_max - y_min))
    return image


def _count_instances(rows, min_score):
    return int(np.count_nonzero(rows[:, SCORE_COLUMN] > min_score))


def _compute_map_iou(first, second):
    return np.minimum(first, second).sum() / np.maximum(first, second).sum()


def assert_int8_output_agrees(expected, actual):
    """Assert that a quantized model's batch of maps or scores matches the float network's.

    A mean error would hide a missed polyp in a mostly empty map, so this compares each map's
    maximum, and the overlap of each map that has a finding.
    """
    assert actual.shape == expected.shape
    if expected.ndim > 2:
        for index in np.flatnonzero(expected.max(axis=(1, 2)) > 0.5):
            assert _compute_map_iou(expected[index], actual[index]) >= MIN_INT8_MAP_IOU
        expected, actual = expected.max(axis=(1, 2)), actual.max(axis=(1, 2))
    assert np.abs(actual - expected).max() < CROSS_PRECISION_PROBABILITY_TOLERANCE


class _Float32Backend:
    def __init__(self, models):
        import onnxruntime

        self._sessions = {
            model.card.name: onnxruntime.InferenceSession(model.get_export_path("fp32.onnx"))
            for model in models
        }

    async def infer(self, card, inputs, deadline):
        return _run_session(card, self._sessions[card.name], inputs)

    async def close(self):
        pass


def analyze_in_float32(models, request):
    """Return the findings of the models' fp32 exports: the reference for any float backend."""

    async def run_pipeline():
        cards = [model.card for model in models]
        pipeline = Pipeline(cards, _Float32Backend(models), model_timeout_s=300)
        try:
            return await pipeline.analyze(
                lambda: decode_frame(request.frame), AnalysisOptions.from_message(request)
            )
        finally:
            await pipeline.close()

    return asyncio.run(run_pipeline())
