"""Decides every status in a frame's findings.

Only `ANALYSED` lets a reader take an empty result as "none found". Each model run has a status,
and the status of an analysis (polyps, bleeding) is derived from its runs. The enum is ordered by
precedence, so the minimum of several statuses is the least conclusive.
"""

from collections.abc import Collection, Iterable

from endoserve.analysis.options import MODALITY_TO_PROTO, AnalysisOptions
from endoserve.frames.anatomy import Anatomy, matches_modality
from endoserve.models.card import POLYP_ROLES, ModelCard, Role
from endoserve.models.modality import Modality
from endoserve.v1 import findings_pb2 as pb

type Status = pb.AnalysisStatus.ValueType


def create_pending_run(card: ModelCard, options: AnalysisOptions) -> pb.ModelRun:
    """Creates the record of a model that has not run: `SKIPPED` or `NOT_REQUESTED`."""
    is_requested = card.role in options.roles
    return pb.ModelRun(
        name=card.name,
        version=str(card.version),
        role=card.role,
        intended_use=card.intended_use,
        status=pb.ANALYSIS_STATUS_SKIPPED if is_requested else pb.ANALYSIS_STATUS_NOT_REQUESTED,
    )


def mark_run_completed(
    run: pb.ModelRun,
    card: ModelCard,
    modality: Modality,
    quality: pb.Quality.ValueType,
    *,
    has_color: bool,
) -> None:
    """Sets the status of a model that returned a valid output."""
    # A polyp's shape is visible in grayscale; bleeding and pathology depend on color.
    lacks_color = not has_color and card.role not in POLYP_ROLES
    if quality != pb.QUALITY_OK:
        run.status = pb.ANALYSIS_STATUS_UNREADABLE
    elif lacks_color or modality not in card.tested_modalities:
        run.status = pb.ANALYSIS_STATUS_NOT_VALIDATED
    else:
        run.status = pb.ANALYSIS_STATUS_ANALYSED


def mark_run_failed(run: pb.ModelRun) -> None:
    """Sets the status of a model that failed, timed out or returned an invalid output."""
    run.status = pb.ANALYSIS_STATUS_FAILED


def set_analysis_statuses(findings: pb.Findings, options: AnalysisOptions) -> None:
    """Derives `polyp_status` and `bleeding_status` from the runs in `findings.models`."""
    _set_statuses(findings, options, default=pb.ANALYSIS_STATUS_SKIPPED)


def set_scene_quality(findings: pb.Findings, card: ModelCard, modality: Modality) -> None:
    """Updates `findings.quality` from `findings.scene`, which the scene model `card` returned."""
    scene = findings.scene
    # A model's certainty is no evidence on a modality that it was not validated on.
    if (
        scene.outside_body.detected
        and scene.outside_body.probability >= card.get_threshold("outside_body_certain")
        and modality in card.tested_modalities
    ):
        findings.quality = pb.QUALITY_OUTSIDE_BODY
    elif findings.quality != pb.QUALITY_OK:
        return  # a featureless view, such as the lens against the wall, also makes the model doubt
    elif scene.outside_body.detected:
        findings.quality = pb.QUALITY_POSSIBLY_OUTSIDE_BODY
    elif scene.wrong_colors.detected:
        findings.quality = pb.QUALITY_WRONG_COLORS
    elif scene.obscured.detected:
        findings.quality = pb.QUALITY_OBSCURED


def apply_scene(
    findings: pb.Findings, modality: Modality, declared_anatomy: Anatomy | None
) -> None:
    """Withdraws `ANALYSED` unless the scene and the header match what the models were validated on.

    Call it after `set_analysis_statuses`.
    """
    scene = findings.scene
    if any(
        run.role == "scene" and run.status == pb.ANALYSIS_STATUS_FAILED for run in findings.models
    ):
        mark_not_validated(findings)
        _limit_analysis_statuses(findings, pb.ANALYSIS_STATUS_FAILED)
    elif findings.quality != pb.QUALITY_OK:
        _limit_statuses(findings, pb.ANALYSIS_STATUS_UNREADABLE)
    elif (
        scene.upper_gi.detected
        or (scene.capsule.detected and modality != "capsule")
        or not matches_modality(declared_anatomy, modality)
    ):
        mark_not_validated(findings)


def mark_not_validated(findings: pb.Findings) -> None:
    """Marks a frame as showing anatomy that the models were not validated on.

    Findings are kept, with an uncertain pathology. So is any less conclusive status.
    """
    _limit_statuses(findings, pb.ANALYSIS_STATUS_NOT_VALIDATED)


def merge_statuses(merged: pb.Findings, other: pb.Findings) -> None:
    """Gives `merged` the less conclusive of its own statuses and those of another view."""
    if merged.quality == pb.QUALITY_OK:
        merged.quality = other.quality
    merged.polyp_status = min(merged.polyp_status, other.polyp_status)
    merged.bleeding_status = min(merged.bleeding_status, other.bleeding_status)
    for run, other_run in zip(merged.models, other.models, strict=True):
        # The pathology model is skipped in a view without polyps.
        statuses = {run.status, other_run.status} - {pb.ANALYSIS_STATUS_SKIPPED}
        run.status = min(statuses, default=pb.ANALYSIS_STATUS_SKIPPED)
        run.latency_ms = max(run.latency_ms, other_run.latency_ms)


def build_unanalyzed_findings(options: AnalysisOptions, status: Status) -> pb.Findings:
    """Builds the findings of a frame on which no model ran; requested analyses get `status`."""
    findings = pb.Findings(modality=MODALITY_TO_PROTO[options.modality])
    _set_statuses(findings, options, default=status)
    return findings


def mark_frozen(findings: pb.Findings) -> None:
    """Marks a frame of a frozen video as unreadable, keeping any failure status."""
    findings.quality = pb.QUALITY_FROZEN
    _limit_analysis_statuses(findings, pb.ANALYSIS_STATUS_UNREADABLE)


def mark_damaged(findings: pb.Findings) -> None:
    """Marks a frame that was not decoded whole as failed, keeping what was detected in it."""
    _limit_analysis_statuses(findings, pb.ANALYSIS_STATUS_FAILED)


def is_pathology_trusted(runs: Iterable[pb.ModelRun]) -> bool:
    """Returns whether the pathology model ran on a frame of a kind that it is validated for."""
    return any(
        run.role == "pathology" and run.status == pb.ANALYSIS_STATUS_ANALYSED for run in runs
    )


def _limit_statuses(findings: pb.Findings, limit: Status) -> None:
    """Lowers every status to at most `limit`, and makes each pathology label uncertain."""
    _limit_analysis_statuses(findings, limit)
    for run in findings.models:
        run.status = min(run.status, limit)
    for polyp in findings.polyps:
        if polyp.HasField("pathology"):
            polyp.pathology.label = pb.PATHOLOGY_LABEL_UNCERTAIN


def _limit_analysis_statuses(findings: pb.Findings, limit: Status) -> None:
    findings.polyp_status = min(findings.polyp_status, limit)
    findings.bleeding_status = min(findings.bleeding_status, limit)


def _set_statuses(findings: pb.Findings, options: AnalysisOptions, default: Status) -> None:
    requested_roles = options.roles

    def combine_run_statuses(roles: Collection[Role]) -> Status:
        if requested_roles.isdisjoint(roles):
            return pb.ANALYSIS_STATUS_NOT_REQUESTED
        return min((run.status for run in findings.models if run.role in roles), default=default)

    findings.polyp_status = combine_run_statuses(POLYP_ROLES)
    findings.bleeding_status = combine_run_statuses(["bleeding"])
