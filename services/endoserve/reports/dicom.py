"""Exports a study as DICOM: a TID 1500 report, and a Segmentation of each frame that it cites."""

import copy
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version
from itertools import chain
from typing import Any

import highdicom as hd
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from endoserve.errors import BadInputError
from endoserve.frames.decoders.errors import convert_decode_errors
from endoserve.models.card import POLYP_ROLES
from endoserve.reports import concepts, formatting, lesion_text
from endoserve.reports.dicom_segmentation import Segment, build_segmentation
from endoserve.reports.dicom_uids import PLACEHOLDER_UID, assign_content_uids, derive_uid
from endoserve.reports.study_header import find_patient_identifier
from endoserve.streams.presence import FindingKind, get_coverage
from endoserve.studies.drawing import get_outline_xy
from endoserve.studies.inputs import InputFile
from endoserve.studies.lesions import Lesion
from endoserve.studies.review import ReviewedStudy, apply_review, compute_findings_id
from endoserve.studies.study import Study
from endoserve.v1 import findings_pb2 as pb
from endoserve.v1 import summary_pb2
from endoserve.v1.review_pb2 import Review
from endoserve.v1.summary_pb2 import Sighting

MANUFACTURER = "endoserve"
# Type 2 attributes must be present even if empty, but some writers omit them.
_TYPE_2_KEYWORDS = (
    "PatientID PatientName PatientBirthDate PatientSex AccessionNumber StudyID StudyDate "
    "StudyTime ReferringPhysicianName"
)
_MONTH = Code("mo", "UCUM", "month")


def build_dicom_results(study: Study, review: Review | None = None) -> Iterator[Dataset]:
    """Yields the Segmentations and then the report, which does not depend on them.

    The study must have been analyzed with `include_masks`.
    """
    if not study.dicom_datasets:
        raise BadInputError("DICOM results refer to DICOM images, and this study has none")
    reviewed = apply_review(study, review)
    with convert_decode_errors("the DICOM headers lack an attribute that a report requires"):
        if not find_patient_identifier(study):
            raise BadInputError("the study's images belong to different patients")
        builder = _DicomResultBuilder(reviewed)
        for dataset in builder.generate_datasets():
            assign_content_uids(dataset)
            yield dataset


@cache
def _get_software_version() -> str:
    return version("endoserve")


class _DicomResultBuilder:
    def __init__(self, reviewed: ReviewedStudy) -> None:
        self._reviewed, self._study, self._summary = reviewed, reviewed.study, reviewed.summary
        self._headers = {
            input_file: _normalize_header(dataset)
            for input_file, dataset in self._study.dicom_datasets.items()
        }
        instance_uids = sorted(str(header.SOPInstanceUID) for header in self._headers.values())
        self._findings_uid = derive_uid(
            instance_uids,
            compute_findings_id(self._study),
            formatting.format_model_versions(self._summary),
        )
        self._shared_attributes: dict[str, Any] = {
            "sop_instance_uid": PLACEHOLDER_UID,
            "manufacturer": MANUFACTURER,
            "manufacturer_model_name": "endoserve",
            "software_versions": _get_software_version(),
            "specific_character_set": "ISO_IR 192",
        }

    def generate_datasets(self) -> Iterator[Dataset]:
        yield from self._generate_segmentations()
        yield self._build_report()

    def _generate_segmentations(self) -> Iterator[Dataset]:
        """Yields a Segmentation of each best frame of a lesion that was not rejected."""
        segments: dict[tuple[InputFile, int | None], list[Segment]] = defaultdict(list)
        for lesion in chain(*self._reviewed.lesions.values()):
            for sighting in () if lesion.is_rejected else lesion.sightings:
                best = self._study.best_frames[lesion.kind, sighting.id]
                segments[best.input_file, best.frame_index].append(
                    self._build_segment(lesion, sighting)
                )
        labels = [[segment.label for segment in group] for group in segments.values()]
        series_uid = derive_uid(self._findings_uid, _get_software_version(), labels)
        for number, ((input_file, frame_index), group) in enumerate(segments.items(), 1):
            yield build_segmentation(
                self._headers[input_file],
                frame_index,
                group,
                series_instance_uid=series_uid,
                instance_number=number,
                **self._shared_attributes,
            )

    def _build_report(self) -> Dataset:
        groups = []
        for kind, lesions in self._reviewed.lesions.items():
            groups.append(self._build_search_group(kind))
            for lesion in lesions:
                groups += self._generate_lesion_groups(lesion)
        if sentences := list(lesion_text.generate_review_sentences(self._reviewed)):
            groups.append(self._build_review_group(sentences))
        name = formatting.format_model_versions(self._summary) or MANUFACTURER
        device = hd.sr.DeviceObserverIdentifyingAttributes(uid=derive_uid(name), name=name)
        observer = hd.sr.ObserverContext(codes.DCM.Device, device)
        content = hd.sr.MeasurementReport(
            hd.sr.ObservationContext(observer_device_context=observer),
            codes.SCT.ImagingProcedure,
            groups,
        )
        qualifier = "reviewed, unsigned" if self._reviewed.is_reviewed else "unverified"
        # highdicom copies, reparses and thrice searches the content, which costs more than building
        # it. It gets only the first item, so the result's `content` property is incomplete.
        root = content[0]
        items, root.ContentSequence = root.ContentSequence, root.ContentSequence[:1]
        report = hd.sr.ComprehensiveSR(
            sorted(self._headers.values(), key=lambda header: str(header.SOPInstanceUID)),
            root,
            series_instance_uid=PLACEHOLDER_UID,
            series_number=9001,
            instance_number=1,
            is_complete=self._summary.complete,
            is_final=False,
            is_verified=False,  # a review is not an authenticated signature
            series_description=f"endoserve findings ({qualifier})",
            **self._shared_attributes,
        )
        report.ContentSequence = items
        return report

    def _get_algorithm(self, kind: FindingKind) -> tuple[str, str]:
        """Returns the name and version of the models that searched for `kind`."""
        roles = POLYP_ROLES if kind == "polyp" else ("bleeding",)
        runs = [run for run in self._summary.models if run.role in roles]
        if not runs:
            return "endoserve", _get_software_version()
        return " + ".join(run.name for run in runs), " + ".join(run.version for run in runs)

    def _get_regions(
        self, kind: FindingKind, sighting: Sighting
    ) -> list[pb.Polyp | pb.BleedingRegion]:
        best = self._study.best_frames[kind, sighting.id]
        return [best.parse_polyp()] if kind == "polyp" else list(best.parse_bleeding().regions)

    def _build_tracking_identifier(self, tracking_id: str) -> hd.sr.TrackingIdentifier:
        return hd.sr.TrackingIdentifier(derive_uid(self._findings_uid, tracking_id), tracking_id)

    def _build_segment(self, lesion: Lesion, sighting: Sighting) -> Segment:
        tracking_id = f"{lesion.kind} {lesion.number}"
        is_possible = lesion.presence == summary_pb2.PRESENCE_POSSIBLE
        return Segment(
            f"possible {tracking_id}" if is_possible else tracking_id,
            concepts.get_finding_code(self._summary, lesion.kind),
            self._get_algorithm(lesion.kind),
            tracking_id,
            derive_uid(self._findings_uid, tracking_id),
            [region.mask for region in self._get_regions(lesion.kind, sighting)],
        )

    def _build_search_group(self, kind: FindingKind) -> Any:
        completion_code = concepts.get_completion_code(get_coverage(self._summary, kind))
        finding_code = concepts.get_finding_code(self._summary, kind)
        presence_code = concepts.PRESENCE_CODES[self._reviewed.conclusions[kind].presence]
        group = hd.sr.MeasurementsAndQualitativeEvaluations(
            self._build_tracking_identifier(f"{kind} search"),
            algorithm_id=hd.sr.AlgorithmIdentification(*self._get_algorithm(kind)),
            qualitative_evaluations=[
                hd.sr.QualitativeEvaluation(codes.DCM.SummaryOfDetections, completion_code),
                hd.sr.QualitativeEvaluation(finding_code, presence_code),
            ],
        )
        return _add_comment(
            group,
            lesion_text.format_both_results(self._reviewed, kind),
            concepts.format_scope(self._reviewed),
            concepts.format_disclaimer(self._reviewed),
        )

    def _generate_lesion_groups(self, lesion: Lesion) -> Iterator[Any]:
        """Yields a group for each outline of the lesion, or one without an outline."""
        comment = lesion_text.format_lesion(self._reviewed, lesion)
        outlines = [
            (sighting, region)
            for sighting in lesion.sightings
            for region in self._get_regions(lesion.kind, sighting)
        ]
        if not outlines:
            fields = self._build_lesion_fields(lesion, [])
            yield _add_comment(hd.sr.MeasurementsAndQualitativeEvaluations(**fields), comment)
        for sighting, region in outlines:
            best = self._study.best_frames[lesion.kind, sighting.id]
            header = self._headers[best.input_file]
            frame_numbers = None if best.frame_index is None else [best.frame_index + 1]
            image = hd.sr.SourceImageForRegion(
                header.SOPClassUID, header.SOPInstanceUID, frame_numbers
            )
            closed_outline_xy = get_outline_xy([*region.outline, region.outline[0]])
            percentages = [(codes.DCM.CertaintyOfFinding, round(100 * sighting.score))]
            if sighting.pathology.label and not lesion.is_rejected:
                adenoma_percent = formatting.compute_adenoma_percent(sighting.pathology)
                percentages.append((concepts.ADENOMA_PROBABILITY, adenoma_percent))
            measurements = [hd.sr.Measurement(*item, codes.UCUM.Percent) for item in percentages]
            group = hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations(
                referenced_region=hd.sr.ImageRegion("POLYLINE", closed_outline_xy, image),
                algorithm_id=hd.sr.AlgorithmIdentification(*self._get_algorithm(lesion.kind)),
                **self._build_lesion_fields(lesion, measurements),
            )
            yield _add_comment(group, comment)

    def _build_lesion_fields(self, lesion: Lesion, measurements: list[Any]) -> dict[str, Any]:
        """Returns the arguments of a lesion's group: `measurements`, and the review's results."""
        finding_code, evaluations, sites = concepts.REJECTED_DETECTION, [], []
        if not lesion.is_rejected:  # Absent would read as the result of the whole search
            finding_code = concepts.get_finding_code(self._summary, lesion.kind)
            evaluations.append((finding_code, concepts.PRESENCE_CODES[lesion.presence]))
            if size_mm := lesion.details.size_mm:
                diameter = hd.sr.Measurement(codes.SCT.Diameter, size_mm, codes.UCUM.Millimeter)
                measurements = [*measurements, diameter]
            if site_code := concepts.SITE_CODES.get(lesion.details.site):
                sites.append(hd.sr.FindingSite(site_code))
        if decision_code := concepts.get_decision_code(lesion):
            evaluations.append((concepts.REVIEW_DECISION, decision_code))
        tracking_id = f"{lesion.kind} {lesion.number}"
        return {
            "tracking_identifier": self._build_tracking_identifier(tracking_id),
            "finding_type": finding_code,
            "finding_sites": sites,
            "measurements": measurements,
            "qualitative_evaluations": [hd.sr.QualitativeEvaluation(*item) for item in evaluations],
        }

    def _build_review_group(self, sentences: list[str]) -> Any:
        measurements, advice, times = [], self._reviewed.interval, self._reviewed.times
        if advice and advice.response and advice.response.HasField("min_months"):
            interval_code = codes.DCM.RecommendedFollowUpInterval
            measurements.append((interval_code, advice.response.min_months, _MONTH))
        if times and times.withdrawal_ms is not None:
            withdrawal_s = round(times.withdrawal_ms / 1000)
            measurements.append((concepts.WITHDRAWAL_TIME, withdrawal_s, codes.UCUM.Second))
        group = hd.sr.MeasurementsAndQualitativeEvaluations(
            self._build_tracking_identifier("review"),
            measurements=[hd.sr.Measurement(*item) for item in measurements],
        )
        return _add_comment(group, *sentences)


def _add_comment(group: Any, *sentences: str) -> Any:
    comment = concepts.join_sentences(*sentences)
    group[0].ContentSequence.append(hd.sr.TextContentItem(codes.DCM.Comment, comment, "CONTAINS"))
    return group


def _normalize_header(dataset: Dataset) -> Dataset:
    header = copy.deepcopy(dataset)
    header.decode()  # text is written as UTF-8, whatever its original character set
    for keyword in _TYPE_2_KEYWORDS.split():
        header.setdefault(keyword, None)
    return header
