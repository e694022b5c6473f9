import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom import uid

from endoserve.studies.inputs import InputFailure
from tests.support.calls import parse_printed_findings
from tests.support.samples import (
    STUDY_UID,
    build_dicom,
    encode_dicom,
    pan_view,
    render_clean_screen,
    render_screen,
)
from tests.support.studies import LARGE_ADENOMA, build_polyp_fields, build_review, build_study

STUDY_UIDS = {
    "polyp": STUDY_UID,
    "video": "2.25.2",
    "clean": "2.25.3",
    "dark": "2.25.4",
    "truncated": "2.25.5",
}


@dataclass
class ExportedStudies:
    directory: Path
    findings_by_id: dict
    study_names = tuple(STUDY_UIDS)

    def read_dicom(self, study_name, modality):
        datasets = map(pydicom.dcmread, self.directory.rglob(f"*.{modality}.dcm"))
        (dataset,) = [item for item in datasets if item.StudyInstanceUID == STUDY_UIDS[study_name]]
        return dataset

    def read_fhir(self, study_name):
        return json.loads((self.directory / f"{STUDY_UIDS[study_name]}.fhir.json").read_text())

    def read_html(self, study_name):
        return (self.directory / f"{STUDY_UIDS[study_name]}.report.html").read_text()


@pytest.fixture(scope="package")
def reviewed_example():
    """Returns a study and a review that use every kind of decision, and an omission."""
    frames = [build_polyp_fields(track_id, alert=track_id < 4) for track_id in (1, 2, 3, 4)]
    study = build_study([*frames, *[{}] * 20], IssuerOfPatientID="General Hospital")
    study.add_failure(InputFailure("/data/Doe/second.dcm", "the file is truncated"))
    review = build_review(
        reference="ACC-42",
        date="2026-03-04",
        reviewer="Dr <b>Müller</b>\\\0",
        caecum_ms=1600,
        polyps=[
            {"id": 1, "decision": "DECISION_CONFIRMED", "details": LARGE_ADENOMA, "note": "<i>"},
            {"id": 2, "decision": "DECISION_MERGED", "merged_into": 1},
            {"id": 3, "decision": "DECISION_REJECTED"},
        ],
        missed_polyps=[{"details": LARGE_ADENOMA, "time_ms": 3000}],
    )
    return study, review


@pytest.fixture(scope="package")
def exported(run_cli, tmp_path_factory):
    """Analyzes five DICOM studies once, and exports them in every format."""
    input_directory, output_directory = map(tmp_path_factory.mktemp, ("inputs", "outputs"))
    frames = [
        render_clean_screen(),
        pan_view(render_screen(), -20, 0),
        pan_view(render_clean_screen(), -30, 0),
    ]
    studies = {
        "polyp": (render_screen(), {}),
        "video": (
            np.stack(frames),
            {"sop_class": uid.VideoEndoscopicImageStorage, "FrameTime": 40},
        ),
        "clean": (render_clean_screen(), {}),
        "dark": (render_screen() // 20, {}),
        "truncated": (render_screen(), {}),
    }
    for name, (pixels, attributes) in studies.items():
        content = encode_dicom(build_dicom(pixels, StudyInstanceUID=STUDY_UIDS[name], **attributes))
        (input_directory / name).write_bytes(content[:9000] if name == "truncated" else content)
    options = [f"--{kind}={output_directory}" for kind in ("dicom", "fhir", "report")]
    completed = run_cli("analyze", ".", "--json", *options, cwd=input_directory, expected_status=1)
    assert completed.stderr.count("\n") == 1, completed.stderr
    findings_by_id = {findings.frame_id: findings for findings in parse_printed_findings(completed)}
    return ExportedStudies(output_directory, findings_by_id)
