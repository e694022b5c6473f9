"""Builds Polyp messages from the outputs of the localizer, the detector, or both."""

from typing import NamedTuple

from endoserve.analysis.options import AnalysisOptions
from endoserve.analysis.postprocessing.instances import decode_instances
from endoserve.analysis.postprocessing.maps import decode_map
from endoserve.analysis.postprocessing.merge import PolypCandidate, match_regions
from endoserve.analysis.postprocessing.model_output import ModelOutput
from endoserve.analysis.postprocessing.region import Region
from endoserve.frames.frame import Frame
from endoserve.v1 import findings_pb2 as pb

WEAK_SCORE_RATIO = 2 / 3  # the minimum score of a weak polyp, relative to the threshold


class PolypsByStrength(NamedTuple):
    """Holds the polyps that reach the threshold, and weak ones, which can only continue a track."""

    strong: list[pb.Polyp]
    weak: list[pb.Polyp]


def build_polyps(
    outputs: list[ModelOutput], frame: Frame, options: AnalysisOptions, *, include_weak: bool
) -> PolypsByStrength:
    """Builds the polyps, highest score first, from one output or from [localizer, detector]."""
    score_ratio = WEAK_SCORE_RATIO if include_weak else 1
    if len(outputs) > 1:
        localizer, detector = outputs
        return _merge_polyps(localizer, detector, frame, options, score_ratio)
    card = outputs[0].card
    threshold = card.get_threshold("score")
    polyps = PolypsByStrength([], [])
    for region in extract_polyp_regions(outputs[0], frame, score_ratio * threshold):
        group = polyps.strong if region.score >= threshold else polyps.weak
        group.append(_build_polyp(region, region.score, [card.name], options))
    return polyps


def extract_polyp_regions(
    output: ModelOutput, frame: Frame, min_score: float | None = None
) -> list[Region]:
    """Returns the regions that score at least `min_score`, by default the card's threshold."""
    if min_score is None:
        min_score = output.card.get_threshold("score")
    if output.card.output.kind == "instances":
        return decode_instances(output, frame, min_score)
    return [region for region in decode_map(output, frame) if region.score >= min_score]


def extract_candidates(
    localizer: ModelOutput,
    detector: ModelOutput,
    frame: Frame,
    min_localizer_score: float | None = None,
    min_detector_score: float | None = None,
) -> list[PolypCandidate]:
    """Decodes and matches both outputs. Each minimum score defaults to its card's threshold."""
    return match_regions(
        extract_polyp_regions(localizer, frame, min_localizer_score),
        extract_polyp_regions(detector, frame, min_detector_score),
        min_split_score=detector.card.get_threshold("score"),
    )


def _merge_polyps(
    localizer: ModelOutput,
    detector: ModelOutput,
    frame: Frame,
    options: AnalysisOptions,
    score_ratio: float,
) -> PolypsByStrength:
    """Applies the pair's merge rule. Without one, keeps all that either model reports alone."""
    rule = detector.card.merges.get(localizer.card.served_name)
    min_scores = (rule.least_localizer_score, rule.least_detector_score) if rule else (None, None)
    model_names = localizer.card.name, detector.card.name
    threshold = rule.threshold.value if rule else 0
    polyps = PolypsByStrength([], [])
    for candidate in extract_candidates(localizer, detector, frame, *min_scores):
        scores = candidate.localizer_score, candidate.detector_score
        score = rule.compute_probability(candidate.features.tolist()) if rule else max(scores)
        if score >= score_ratio * threshold:
            found_by = [
                name for name, model_score in zip(model_names, scores, strict=True) if model_score
            ]
            group = polyps.strong if score >= threshold else polyps.weak
            group.append(_build_polyp(candidate.region, score, found_by, options))
    polyps.strong.sort(key=lambda polyp: -polyp.score)
    return polyps


def _build_polyp(
    region: Region, score: float, found_by: list[str], options: AnalysisOptions
) -> pb.Polyp:
    return pb.Polyp(
        score=score,
        box=region.to_box(),
        center=region.compute_center(),
        outline=region.trace_outline(),
        found_by=found_by,
        mask=region.encode_mask() if options.include_masks else None,
        heat_map=region.encode_heat_map() if options.include_heat_maps else None,
    )
