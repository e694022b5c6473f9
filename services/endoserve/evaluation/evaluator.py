"""Scores a manifest's frames through the served pipeline."""

from collections import defaultdict
from collections.abc import Callable, Collection

from endoserve.analysis.options import AnalysisOptions
from endoserve.datasets.manifest import ManifestRow
from endoserve.evaluation.metrics import SetMetrics, compute_set_metrics
from endoserve.evaluation.scoring import (
    FrameScore,
    score_bleeding,
    score_polyps,
    score_reaction_time,
)
from endoserve.runtime.concurrency import await_in_order
from endoserve.streams.analyzer import Analyzer
from endoserve.streams.processor import MAX_CONCURRENT_FRAMES
from endoserve.v1 import findings_pb2 as pb
from endoserve.v1 import frame_analysis_pb2 as api


async def evaluate_rows(
    analyzer: Analyzer,
    rows: list[ManifestRow],
    on_frame: Callable[[], object] = lambda: None,
    analyses: Collection[api.Analysis.ValueType] = (api.ANALYSIS_PATHOLOGY, api.ANALYSIS_BLEEDING),
    sequence_sets: Collection[str] = (),
) -> dict[str, SetMetrics]:
    """Analyze the rows' frames, and return each set's metrics.

    A frame that cannot be read raises BadInputError, because omitting it would bias the metrics.
    The groups of `sequence_sets` are videos in row order, for which reaction time is measured.
    """
    # Clean capsule frames count only beside capsule polyps: otherwise a model would be credited
    # for "capsule means no polyp".
    polyp_modalities = {"colonoscopy"} | {row.modality for row in rows if row.polyp == "present"}

    def has_ground_truth(row: ManifestRow, analysis: api.Analysis.ValueType) -> bool:
        if analysis == api.ANALYSIS_BLEEDING:
            return row.blood != "unknown"
        return row.polyp != "unknown" and row.modality in polyp_modalities

    jobs = (
        _score_row(analyzer, row, tuple(each for each in analyses if has_ground_truth(row, each)))
        for row in rows
    )
    scores_by_set = defaultdict(list)
    async for score in await_in_order(jobs, MAX_CONCURRENT_FRAMES):
        if score.counts:
            scores_by_set[score.row.set].append(score)
        on_frame()
    for set_name in scores_by_set.keys() & sequence_sets:
        score_reaction_time(scores_by_set[set_name])
    return {set_name: compute_set_metrics(scores) for set_name, scores in scores_by_set.items()}


async def _score_row(
    analyzer: Analyzer, row: ManifestRow, analyses: tuple[api.Analysis.ValueType, ...]
) -> FrameScore:
    score = FrameScore(row)
    if analyses:
        options = AnalysisOptions(row.modality, analyses, include_masks=True)
        findings = await analyzer.analyze_frame(row.read_frame, options)
        if _has_model_output(findings.polyp_status):
            score_polyps(score, findings)
        if _has_model_output(findings.bleeding_status):
            score_bleeding(score, findings)
    return score


def _has_model_output(status: pb.AnalysisStatus.ValueType) -> bool:
    return status not in (pb.ANALYSIS_STATUS_NOT_REQUESTED, pb.ANALYSIS_STATUS_SKIPPED)
