"""Measures a new model through the served pipeline, and decides where it counts as validated."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from rich.progress import Progress

from endoserve.datasets.manifest import PATHOLOGY_LABELS, ManifestRow
from endoserve.evaluation.evaluator import evaluate_rows
from endoserve.models.card import Role
from endoserve.models.modality import Modality
from endoserve.models.store import Model, load_profile
from endoserve.runtime.process import run_event_loop
from endoserve.settings import PipelineSettings
from endoserve.streams.analyzer import create_local_analyzer
from endoserve.v1 import frame_analysis_pb2 as api
from endoserve_train.export.cards import update_card
from endoserve_train.training.predictor import Predictor
from endoserve_train.training.scene_thresholds import (
    compute_scene_metrics,
    list_safe_modalities,
    omit_unspecific_labels,
    score_scenes,
)

MIN_RECALL = 0.6
MAX_FALSE_POSITIVE_RATE = 0.4
MIN_PATHOLOGY_AUC = 0.7
MODEL_TIMEOUT_S = 600  # a large model on a busy CPU must not fail after hours of training
type _SetMetrics = dict[str, dict[str, float]]  # by set, then by metric


class _Criterion(NamedTuple):
    """How a role is validated in a modality."""

    analysis: api.Analysis.ValueType
    get_truth: Callable[[ManifestRow], str]  # "present", "none" or "unknown"
    score_names: tuple[str, ...]  # a set's score is the first of these that it has
    min_score: float
    false_positive_name: str
    statement: str


_DETECTION_STATEMENT = (
    f"A modality counts as validated for {{}} if test has positive frames of it, with a recall of "
    f"at least {MIN_RECALL:.0%}, and at most {MAX_FALSE_POSITIVE_RATE:.0%} of clean frames flagged."
)
_POLYP_CRITERION = _Criterion(
    api.ANALYSIS_POLYPS,
    lambda row: row.polyp,
    ("recall", "detection_recall"),
    MIN_RECALL,
    "clean_frames_flagged",
    _DETECTION_STATEMENT.format("polyps"),
)
_CRITERIA: dict[Role, _Criterion] = {
    "localizer": _POLYP_CRITERION,
    "detector": _POLYP_CRITERION,
    "bleeding": _Criterion(
        api.ANALYSIS_BLEEDING,
        lambda row: row.blood,
        ("bleeding_frame_recall",),
        MIN_RECALL,
        "clean_frames_called_bleeding",
        _DETECTION_STATEMENT.format("bleeding"),
    ),
    "pathology": _Criterion(
        api.ANALYSIS_PATHOLOGY,
        lambda row: "present" if row.label in PATHOLOGY_LABELS else "unknown",
        ("pathology_auc",),
        MIN_PATHOLOGY_AUC,
        "",
        f"A modality counts as validated if its AUC on test is at least {MIN_PATHOLOGY_AUC}.",
    ),
}


def measure_model(model: Model, rows: list[ManifestRow], split: str) -> Model:
    """Returns `model` with its metrics on `rows` in its card.

    Only a `split` of "test" can validate a modality.
    """
    card, figures, is_test = model.card, dict(model.card.figures), split == "test"
    extra_roles = dict(card.extra_roles)
    if scene := extra_roles.get("scene"):  # first, since it can remove the other roles' findings
        scores = score_scenes(Predictor(model), rows)
        metrics = compute_scene_metrics(scene, scores)
        figures |= {f"{split}/scene/{name}": value for name, value in metrics.items()}
        if is_test:
            scene = omit_unspecific_labels(scene, scores)
            modalities = list_safe_modalities(scene, scores)
            extra_roles["scene"] = scene.model_copy(update={"tested_modalities": modalities})
        if not scene.thresholds:
            del extra_roles["scene"]

    criteria = {role: _CRITERIA[role] for role in card.roles if role in _CRITERIA}
    rows = _split_mixed_sets(rows, list(criteria.values()))
    # A pathology model gives labels only in its validated modalities, so it is measured with all.
    all_modalities = sorted({row.modality for row in rows})
    model = update_card(model, tested_modalities=all_modalities, extra_roles=extra_roles)
    by_set = run_event_loop(_evaluate_model(model, rows, list(criteria.values())))
    for set_name, metrics in by_set.items():
        figures |= {f"{split}/{set_name}/{name}": value for name, value in metrics.items()}

    changes: dict[str, Any] = {}
    for role, criterion in criteria.items():
        modalities = _list_validated_modalities(criterion, rows, by_set) if is_test else []
        if role == "bleeding" and role in extra_roles:
            extra_roles[role] = extra_roles[role].model_copy(
                update={"tested_modalities": modalities}
            )
        else:
            changes["tested_modalities"] = modalities
    return update_card(
        model,
        figures={name: round(float(value), 3) for name, value in figures.items()},
        limits=[*card.limits, *(criterion.statement for criterion in criteria.values())],
        extra_roles=extra_roles,
        **changes,
    )


async def _evaluate_model(
    model: Model, rows: list[ManifestRow], criteria: list[_Criterion]
) -> _SetMetrics:
    models, is_pathology = [model], model.card.role == "pathology"
    if is_pathology:  # as served, it classifies the polyps that the default localizer finds
        localizers = (other for other in load_profile("realtime") if "localizer" in other.roles)
        models += [replace(other, selected_roles=("localizer",)) for other in localizers]
        rows = [row for row in rows if row.label in PATHOLOGY_LABELS]
    analyzer = create_local_analyzer(PipelineSettings(model_timeout_s=MODEL_TIMEOUT_S), models)
    analyses = [criterion.analysis for criterion in criteria]
    try:
        with Progress() as progress:
            task = progress.add_task("Evaluating", total=len(rows))
            results = await evaluate_rows(analyzer, rows, lambda: progress.advance(task), analyses)
    finally:
        await analyzer.close()
    return {
        set_name: {
            name: estimate.value
            for name, estimate in result.figures.items()
            if not is_pathology or name.startswith("pathology")
        }
        for set_name, result in results.items()
    }


def _split_mixed_sets(rows: list[ManifestRow], criteria: list[_Criterion]) -> list[ManifestRow]:
    """Divides a set with positives in two modalities, so that one cannot validate the other."""
    modalities = defaultdict(set)
    for row in rows:
        if any(criterion.get_truth(row) == "present" for criterion in criteria):
            modalities[row.set].add(row.modality)
    return [
        row.model_copy(update={"set": f"{row.set}-{row.modality}"})
        if len(modalities[row.set]) > 1
        else row
        for row in rows
    ]


def _list_validated_modalities(
    criterion: _Criterion, rows: list[ManifestRow], by_set: _SetMetrics
) -> list[Modality]:
    def pool_metric(modality: Modality, truth: str, names: tuple[str, ...]) -> float:
        """Averages over the sets, weighted by their frames with `truth`. Returns 0 without any."""
        counts = Counter(
            row.set for row in rows if (row.modality, criterion.get_truth(row)) == (modality, truth)
        )
        values = {
            set_name: metrics[name]
            for name in reversed(names)
            for set_name, metrics in by_set.items()
            if name in metrics
        }
        total = sum(counts[set_name] for set_name in values)
        return sum(counts[set_name] * value for set_name, value in values.items()) / (total or 1)

    return [
        modality
        for modality in sorted({row.modality for row in rows})
        if pool_metric(modality, "present", criterion.score_names) >= criterion.min_score
        and pool_metric(modality, "none", (criterion.false_positive_name,))
        <= MAX_FALSE_POSITIVE_RATE
    ]
