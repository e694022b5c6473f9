"""Maps a reviewed study to the codes and sentences that the DICOM and FHIR exports share."""

import json
import uuid

from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from endoserve.reports import formatting, lesion_text
from endoserve.streams.presence import FindingKind
from endoserve.studies.lesions import Lesion
from endoserve.studies.review import ReviewedStudy
from endoserve.v1 import findings_pb2 as pb
from endoserve.v1 import summary_pb2, surveillance_pb2
from endoserve.v1.frame_pb2 import MODALITY_CAPSULE
from endoserve.v1.summary_pb2 import Coverage, Summary

_UUID_NAMESPACE = uuid.UUID("5d0f8f0e-6c57-4c0b-9a53-0c1f6e5b7a42")

# Concepts that neither SNOMED CT's subset in DICOM nor DICOM's own scheme has.
PRIVATE_SCHEME = "99ENDOSERVE"
ADENOMA_PROBABILITY = Code("ADENOMA_PROB", PRIVATE_SCHEME, "Predicted probability of adenoma")
REVIEW_DECISION = Code("DECISION", PRIVATE_SCHEME, "Clinician's decision")
REJECTED_DETECTION = Code("REJECTED", PRIVATE_SCHEME, "Rejected by the clinician")
CONFIRMED_DETECTION = Code("CONFIRMED", PRIVATE_SCHEME, "Confirmed by the clinician")
ADDED_LESION = Code("ADDED", PRIVATE_SCHEME, "Added by the clinician")
WITHDRAWAL_TIME = Code("WITHDRAWAL_TIME", PRIVATE_SCHEME, "Withdrawal time")

PRESENCE_CODES: dict[int, Code] = {
    summary_pb2.PRESENCE_PRESENT: codes.SCT.Present,
    summary_pb2.PRESENCE_POSSIBLE: codes.SCT.Suspected,
    summary_pb2.PRESENCE_ABSENT: codes.SCT.Absent,
    summary_pb2.PRESENCE_INDETERMINATE: codes.SCT.Indeterminate,
}
# The flexures and the halves of the colon are given in the lesion's text only.
SITE_CODES: dict[int, Code] = {
    surveillance_pb2.SITE_RECTUM: codes.SCT.Rectum,
    surveillance_pb2.SITE_SIGMOID: codes.SCT.SigmoidColon,
    surveillance_pb2.SITE_DESCENDING: codes.SCT.DescendingColon,
    surveillance_pb2.SITE_TRANSVERSE: codes.SCT.TransverseColon,
    surveillance_pb2.SITE_ASCENDING: codes.SCT.AscendingColon,
    surveillance_pb2.SITE_CAECUM: codes.SCT.Cecum,
}


def get_finding_code(summary: Summary, kind: FindingKind) -> Code:
    """Returns the code of a polyp or of bleeding."""
    code: Code = codes.SCT.PolypOfColon
    if kind == "bleeding":
        code = codes.SCT.Bleeding
    elif summary.modality == MODALITY_CAPSULE:  # it mostly images the small bowel
        code = codes.SCT.MorphologicallyAbnormalStructure
    return code


def get_completion_code(coverage: Coverage) -> Code:
    """Returns the value of Summary of Detections (CID 6042)."""
    code: Code = codes.DCM.Failed
    if coverage.status == pb.ANALYSIS_STATUS_ANALYSED:
        code = codes.DCM.Succeeded
    elif coverage.status == pb.ANALYSIS_STATUS_NOT_REQUESTED:
        code = codes.DCM.NotAttempted
    elif coverage.analysed + coverage.not_validated:
        code = codes.DCM.PartiallySucceeded
    return code


def get_decision_code(lesion: Lesion) -> Code | None:
    """Returns the code of the clinician's decision, or None if there is no decision."""
    if not lesion.decision:
        return None
    if lesion.is_rejected:
        return REJECTED_DETECTION
    return ADDED_LESION if lesion.is_missed else CONFIRMED_DETECTION


def format_scope(reviewed: ReviewedStudy) -> str:
    """Returns sentences that name each input that the results do not cover, or ""."""
    sentences = []
    if omissions := reviewed.summary.omissions:
        texts = (formatting.format_omission(item, include_directory=False) for item in omissions)
        sentences.append(f"Not analysed: {'; '.join(texts)}.")
    if names := reviewed.study.separate_inputs:
        listed = ", ".join(map(lesion_text.format_file_name, names))
        sentences.append(f"This covers only the still images. Reported separately: {listed}.")
    return " ".join(sentences)


def format_disclaimer(reviewed: ReviewedStudy) -> str:
    """Returns the notice that accompanies every exported result."""
    verification = lesion_text.format_verification(reviewed)
    modality = formatting.format_modality(reviewed.summary)
    intended_use = formatting.format_intended_use(reviewed.summary)
    return f"{verification} Analysed as {modality}. {intended_use}".strip()


def join_sentences(*sentences: str) -> str:
    """Joins text for an export. DICOM and FHIR forbid most control characters."""
    printable = (char if char.isprintable() else " " for char in " ".join(filter(None, sentences)))
    return "".join(printable)


def derive_uuid(*parts: object) -> uuid.UUID:
    """Returns a UUID that depends only on `parts`, which must be serializable as JSON."""
    return uuid.uuid5(_UUID_NAMESPACE, json.dumps(parts))
