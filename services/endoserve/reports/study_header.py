"""Reads the patient and the procedure's date from a study's DICOM headers."""

import datetime
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from endoserve.studies.review import ReviewedStudy, parse_review_date
from endoserve.studies.study import Study

if TYPE_CHECKING:
    from pydicom import Dataset

# The URI prefix for each Universal Entity ID Type (DICOM PS3.3, table 10-17).
_ISSUER_URI_PREFIXES = {"ISO": "urn:oid:", "UUID": "urn:uuid:", "URI": ""}


class PatientIdentifier(NamedTuple):
    """A Patient ID and its issuer. An attribute that no header has is ""."""

    value: str
    issuer_name: str
    issuer_uri: str


def find_patient_identifier(study: Study) -> PatientIdentifier | None:
    """Returns the study's patient, or None if it has no header or its headers disagree."""
    identifiers = set(map(_read_patient_identifier, study.dicom_datasets.values()))
    if len({identifier.value for identifier in identifiers}) != 1:
        return None
    # Some devices omit the issuer, which contradicts no other device's.
    columns = [set(column) - {""} for column in zip(*identifiers, strict=True)]
    if any(len(values) > 1 for values in columns):
        return None
    return PatientIdentifier(*(next(iter(values), "") for values in columns))


def find_procedure_date(reviewed: ReviewedStudy) -> datetime.date | None:
    """Returns the review's date, or else the first valid date in the DICOM headers."""
    if review_date := parse_review_date(reviewed.review):
        return review_date
    for keyword in ("StudyDate", "SeriesDate", "AcquisitionDate", "ContentDate"):
        for dataset in reviewed.study.dicom_datasets.values():
            with suppress(ValueError):  # older writers separate the parts with dots
                return datetime.date.fromisoformat(_get_text(dataset, keyword).replace(".", ""))
    return None


def _read_patient_identifier(dataset: Dataset) -> PatientIdentifier:
    issuer_uri = ""
    for qualifiers in dataset.get("IssuerOfPatientIDQualifiersSequence") or ():
        prefix = _ISSUER_URI_PREFIXES.get(_get_text(qualifiers, "UniversalEntityIDType"))
        if prefix is not None and (entity_id := _get_text(qualifiers, "UniversalEntityID")):
            issuer_uri = prefix + entity_id
    return PatientIdentifier(
        _get_text(dataset, "PatientID"), _get_text(dataset, "IssuerOfPatientID"), issuer_uri
    )


def _get_text(dataset: Dataset, keyword: str) -> str:
    return str(dataset.get(keyword) or "").strip()
