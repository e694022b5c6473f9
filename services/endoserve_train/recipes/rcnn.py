"""The recipe for the localizer paper's Mask R-CNN and the detector paper's Faster R-CNN."""

from endoserve.models.card import Threshold
from endoserve_train.architectures.rcnn import Rcnn
from endoserve_train.data.selection import select_located_rows, select_threshold_rows
from endoserve_train.export.quantization import PAPER_SCOPE
from endoserve_train.recipes.limits import POLYP_LIMITS
from endoserve_train.training.predictor import Predictor
from endoserve_train.training.rcnn import optimize_rcnn
from endoserve_train.training.run import TrainingResult, TrainingRun
from endoserve_train.training.score_thresholds import MIN_DETECTOR_SCORE, choose_score_threshold

LIMITS = [*POLYP_LIMITS, "It reports at most 20 polyps in a frame."]
FROZEN_LIMIT = "Only the backbone's last stage was trained: see docs/papers.md."
# A short run is underconfident. This maps 0.6, the best threshold on val, to the paper's 0.8.
SHORT_RUN_LOGIT_OFFSET = 1.0


def train_rcnn(network: Rcnn, run: TrainingRun) -> TrainingResult:
    """Trains a Mask R-CNN localizer or a Faster R-CNN detector on the train split."""
    rows, val_rows = (select_located_rows(run.rows, split) for split in ("train", "val"))
    is_localizer = run.config.role == "localizer"

    def choose_thresholds(predictor: Predictor) -> dict[str, Threshold]:
        if is_localizer:
            return {
                "pixel": Threshold(value=0.5, chosen="Fixed."),
                "score": Threshold(value=0.8, chosen="The localizer paper's."),
            }
        threshold_rows = select_threshold_rows(run.rows)
        score = choose_score_threshold(
            predictor, threshold_rows, MIN_DETECTOR_SCORE, run.max_flagged
        )
        return {"score": score}

    network.set_proposal_count(run.config.proposals)  # a parent may have another
    offset = SHORT_RUN_LOGIT_OFFSET if is_localizer and run.config.frozen else 0
    classifier = network.roi_heads.box_predictor.cls_score
    if run.is_fine_tuning:  # the parent's offset, which training would unlearn only in part
        classifier.bias.data[1] -= offset
    calibration_samples = optimize_rcnn(network, rows, val_rows, run)
    classifier.bias.data[1] += offset
    return TrainingResult(
        rows=rows,
        description="Outlines polyps: Mask R-CNN, on a ResNet with a feature pyramid."
        if is_localizer
        else "Detects polyps as boxes: Faster R-CNN, on VGG's conv5_3.",
        limits=LIMITS + [FROZEN_LIMIT] * run.config.frozen,
        choose_thresholds=choose_thresholds,
        quantization_scope=PAPER_SCOPE,
        calibration_samples=calibration_samples,
    )
