"""Exports a study as a FHIR R4 bundle."""

import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from endoserve.reports import concepts, formatting, lesion_text
from endoserve.reports.study_header import find_patient_identifier, find_procedure_date
from endoserve.serialization.protobuf import format_enum_value
from endoserve.streams.presence import FindingKind, get_coverage
from endoserve.studies.lesions import Lesion
from endoserve.studies.review import FINDING_KINDS, ReviewedStudy, apply_review
from endoserve.studies.study import Study
from endoserve.v1 import findings_pb2 as pb
from endoserve.v1 import summary_pb2
from endoserve.v1.review_pb2 import Review
from endoserve.v1.surveillance_pb2 import Histology, Site

type JsonObject = dict[str, Any]

_CODE_SYSTEMS = {
    "SCT": "http://snomed.info/sct",
    "DCM": "http://dicom.nema.org/resources/ontology/DCM",
    concepts.PRIVATE_SCHEME: concepts.derive_uuid(concepts.PRIVATE_SCHEME).urn,
}
_ABSENT_REASON_SYSTEM = "http://terminology.hl7.org/CodeSystem/data-absent-reason"
_ABSENT_REASONS: dict[int, str] = {
    pb.ANALYSIS_STATUS_NOT_REQUESTED: "not-asked",
    pb.ANALYSIS_STATUS_SKIPPED: "not-performed",
    pb.ANALYSIS_STATUS_FAILED: "error",
    pb.ANALYSIS_STATUS_NOT_VALIDATED: "unsupported",
}


def build_fhir_bundle(study: Study, review: Review | None = None) -> JsonObject:
    """Returns a bundle of type collection: the receiving system matches it to a patient record."""
    reviewed = apply_review(study, review)
    device, report = _build_device(reviewed), _build_diagnostic_report(reviewed)
    observations = list(_generate_observations(reviewed))
    shared_fields = _build_shared_fields(reviewed)
    analysis_id = uuid.uuid4()  # without DICOM, two patients' bundles can have the same content
    if datasets := study.dicom_datasets.values():
        instance_uids = sorted(str(dataset.get("SOPInstanceUID")) for dataset in datasets)
        analysis_id = concepts.derive_uuid(
            instance_uids, device, report, observations, shared_fields
        )

    def build_entry(name: str, resource: JsonObject) -> JsonObject:
        return {"fullUrl": uuid.uuid5(analysis_id, name).urn, "resource": resource}

    device_entry = build_entry("device", device)
    device_fields = {"device": {"reference": device_entry["fullUrl"]}}
    observation_entries = [
        build_entry(str(index), _drop_empty(shared_fields | device_fields | fields))
        for index, fields in enumerate(observations)
    ]
    now = datetime.now(UTC).isoformat(timespec="seconds")
    report["identifier"].insert(0, {"system": "urn:ietf:rfc:3986", "value": analysis_id.urn})
    report["issued"] = now
    report["result"] = [{"reference": entry["fullUrl"]} for entry in observation_entries]
    report_entry = build_entry("report", _drop_empty(shared_fields | report))
    return {
        "resourceType": "Bundle",
        "type": "collection",
        "timestamp": now,
        "entry": [report_entry, *observation_entries, device_entry],
    }


def _drop_empty(fields: JsonObject) -> JsonObject:
    """Removes null and empty values, which FHIR's JSON forbids."""
    return {key: value for key, value in fields.items() if value}


def _build_concept(code: Code) -> JsonObject:
    system = _CODE_SYSTEMS[code.scheme_designator]
    return {"coding": [{"system": system, "code": code.value, "display": code.meaning}]}


def _build_quantity(value: float, ucum_unit: str) -> JsonObject:
    unit_fields = {"unit": ucum_unit, "system": "http://unitsofmeasure.org", "code": ucum_unit}
    return {"value": value, **unit_fields}


def _build_absent_reason(code: str, text: str) -> JsonObject:
    coding = {"system": _ABSENT_REASON_SYSTEM, "code": code}
    return {"dataAbsentReason": {"coding": [coding], "text": text}}


def _build_observation(code: Code, *note_sentences: str) -> JsonObject:
    note = {"text": concepts.join_sentences(*note_sentences)}
    return {"resourceType": "Observation", "code": _build_concept(code), "note": [note]}


def _build_device(reviewed: ReviewedStudy) -> JsonObject:
    versions = {"endoserve": version("endoserve")}
    versions |= {run.name: run.version for run in reviewed.summary.models}
    return {
        "resourceType": "Device",
        "deviceName": [{"name": "endoserve", "type": "model-name"}],
        "version": [{"type": {"text": name}, "value": value} for name, value in versions.items()],
        "note": [{"text": concepts.join_sentences(concepts.format_disclaimer(reviewed))}],
    }


def _build_shared_fields(reviewed: ReviewedStudy) -> JsonObject:
    # A review is not an authenticated signature, so only the receiving system can make it final.
    fields: JsonObject = {"resourceType": None, "status": "preliminary"}
    if procedure_date := find_procedure_date(reviewed):
        fields["effectiveDateTime"] = procedure_date.isoformat()
    if (patient := find_patient_identifier(reviewed.study)) and patient.value:
        assigner = _drop_empty({"display": patient.issuer_name})
        identifier = {"system": patient.issuer_uri, "value": patient.value, "assigner": assigner}
        fields["subject"] = {"type": "Patient", "identifier": _drop_empty(identifier)}
    return fields


def _build_clinician_references(reviewed: ReviewedStudy) -> list[JsonObject]:
    reviewer = concepts.join_sentences(reviewed.review.reviewer).strip()
    return [{"type": "Practitioner", "display": reviewer}] if reviewer else []


def _build_diagnostic_report(reviewed: ReviewedStudy) -> JsonObject:
    datasets = reviewed.study.dicom_datasets.values()
    study_uids = {str(dataset.get("StudyInstanceUID") or "") for dataset in datasets} - {""}
    reference = concepts.join_sentences(reviewed.review.reference).strip()
    return {
        "resourceType": "DiagnosticReport",
        "identifier": [{"use": "secondary", "value": reference}] if reference else [],
        "code": _build_concept(codes.SCT.ImagingProcedure)
        | {"text": "Machine analysis of endoscopy"},
        "resultsInterpreter": _build_clinician_references(reviewed),
        "imagingStudy": [
            {"identifier": {"system": "urn:dicom:uid", "value": f"urn:oid:{study_uid}"}}
            for study_uid in sorted(study_uids)
        ],
        "conclusion": concepts.join_sentences(
            *(lesion_text.format_both_results(reviewed, kind) for kind in FINDING_KINDS),
            concepts.format_scope(reviewed),
            *lesion_text.generate_review_sentences(reviewed),
            concepts.format_disclaimer(reviewed),
        ),
    }


def _generate_observations(reviewed: ReviewedStudy) -> Iterator[JsonObject]:
    for kind, lesions in reviewed.lesions.items():
        if all(lesion.is_rejected for lesion in lesions):
            yield _build_search_observation(reviewed, kind)
        for lesion in lesions:
            yield _build_lesion_observation(reviewed, lesion)
    clinician_fields = {"device": None, "performer": _build_clinician_references(reviewed)}
    if advice := reviewed.interval:
        text = lesion_text.format_interval(advice)
        observation = _build_observation(codes.DCM.RecommendedFollowUpInterval, text)
        if (response := advice.response) and response.HasField("min_months"):
            months = {"low": response.min_months, "high": response.max_months}
            observation["valueRange"] = {
                bound: _build_quantity(count, "mo") for bound, count in months.items()
            }
        else:
            observation |= _build_absent_reason("unknown", advice.text)
        yield observation | clinician_fields
    if reviewed.times and (withdrawal_ms := reviewed.times.withdrawal_ms) is not None:
        text = "From the clinician's caecum mark to the last frame inside the body."
        duration = {"valueQuantity": _build_quantity(round(withdrawal_ms / 1000), "s")}
        yield _build_observation(concepts.WITHDRAWAL_TIME, text) | duration | clinician_fields


def _build_search_observation(reviewed: ReviewedStudy, kind: FindingKind) -> JsonObject:
    """Builds the result of a search that has no lesion."""
    observation = _build_observation(
        concepts.get_finding_code(reviewed.summary, kind),
        lesion_text.format_both_results(reviewed, kind),
        concepts.format_scope(reviewed),
    )
    if reviewed.conclusions[kind].presence == summary_pb2.PRESENCE_ABSENT:
        return observation | {"valueCodeableConcept": _build_concept(codes.SCT.Absent)}
    reason = _ABSENT_REASONS.get(get_coverage(reviewed.summary, kind).status, "unknown")
    text = lesion_text.format_review_result(reviewed, kind)
    return observation | _build_absent_reason(reason, text)


def _build_lesion_observation(reviewed: ReviewedStudy, lesion: Lesion) -> JsonObject:
    summary = reviewed.summary
    sentences = [lesion_text.format_lesion(reviewed, lesion)]
    if (coverage := get_coverage(summary, lesion.kind)).status != pb.ANALYSIS_STATUS_ANALYSED:
        sentences.append(f"The search: {formatting.format_coverage_reason(summary, coverage)}.")
    observation = _build_observation(concepts.get_finding_code(summary, lesion.kind), *sentences)
    observation["component"] = [
        {"code": _build_concept(code), value_key: value}
        for code, value_key, value in _generate_components(lesion)
    ]
    if lesion.decision:
        observation["performer"] = _build_clinician_references(reviewed)
    if lesion.is_missed:
        observation["device"] = None
    if lesion.is_rejected:  # Absent would read as the result of the whole search
        reason = _build_absent_reason("not-applicable", concepts.REJECTED_DETECTION.meaning)
        return observation | {"status": "cancelled"} | reason
    if site := lesion.details.site:
        coding = _build_concept(concepts.SITE_CODES[site]) if site in concepts.SITE_CODES else {}
        observation["bodySite"] = coding | {"text": format_enum_value(Site, site).replace("_", " ")}
    presence = _build_concept(concepts.PRESENCE_CODES[lesion.presence])
    return observation | {"valueCodeableConcept": presence}


def _generate_components(lesion: Lesion) -> Iterator[tuple[Code, str, Any]]:
    """Yields each component's code, the key of its value, and the value."""
    if lesion.sightings:
        sighting = lesion.sightings[0]
        certainty = _build_quantity(round(100 * sighting.score), "%")
        yield codes.DCM.CertaintyOfFinding, "valueQuantity", certainty
        if sighting.pathology.label and not lesion.is_rejected:
            percent = formatting.compute_adenoma_percent(sighting.pathology)
            yield concepts.ADENOMA_PROBABILITY, "valueQuantity", _build_quantity(percent, "%")
    if decision_code := concepts.get_decision_code(lesion):
        yield concepts.REVIEW_DECISION, "valueCodeableConcept", _build_concept(decision_code)
    if lesion.is_rejected:
        return
    if size_mm := lesion.details.size_mm:
        yield codes.SCT.Diameter, "valueQuantity", _build_quantity(size_mm, "mm")
    if histology := lesion.details.histology:
        text = format_enum_value(Histology, histology).replace("_", " ")
        yield codes.DCM.Pathology, "valueCodeableConcept", {"text": text}
