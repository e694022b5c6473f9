import re
import subprocess

import cv2
import highdicom as hd
import numpy as np
import pytest

from endoserve.reports.dicom import build_dicom_results
from endoserve.studies.drawing import get_outline_xy
from endoserve.v1.review_pb2 import Review
from tests.support.studies import build_polyp_fields, build_study


@pytest.fixture
def validate_dicom(find_program):
    def run_dciodvfy(path):
        completed = subprocess.run([find_program("dciodvfy"), path], capture_output=True, text=True)
        assert completed.returncode == 0, f"exit status {completed.returncode}: {completed.stderr}"
        assert not re.findall("Error.*", completed.stderr), path.name

    return run_dciodvfy


def test_results_pass_dciodvfy(validate_dicom, exported):
    paths = list(exported.directory.rglob("*.dcm"))
    assert len(paths) == 7
    for path in paths:
        validate_dicom(path)


def test_dciodvfy_check_rejects_a_missing_attribute(validate_dicom, exported, tmp_path):
    report = exported.read_dicom("polyp", "sr")
    del report.CompletionFlag
    report.save_as(tmp_path / "invalid.dcm")
    with pytest.raises(AssertionError, match="exit status"):
        validate_dicom(tmp_path / "invalid.dcm")


def test_dciodvfy_check_rejects_a_file_that_it_cannot_read(validate_dicom, tmp_path):
    with pytest.raises(AssertionError, match="exit status"):
        validate_dicom(tmp_path / "missing.dcm")


@pytest.mark.parametrize(
    ("study_name", "frame_id", "frame_number"),
    [("polyp", "./polyp", None), ("video", "./video#1", 2)],
)
def test_report_and_segmentation_hold_the_detected_outline(
    exported, study_name, frame_id, frame_number
):
    (polyp,) = exported.findings_by_id[frame_id].polyps
    outline_xy = get_outline_xy(polyp.outline)
    report = hd.sr.ComprehensiveSR.from_dataset(exported.read_dicom(study_name, "sr"))
    assert (report.VerificationFlag, report.PreliminaryFlag) == ("UNVERIFIED", "PRELIMINARY")
    assert (report.PatientName, report.PatientID) == ("Synthétique^Sample", "SAMPLE-7731")
    group, _bleeding_group = report.content.get_planar_roi_measurement_groups()
    assert group.roi.value[:-1] == pytest.approx(outline_xy)
    assert "polyp-localizer-lite" in [item.get("TextValue") for item in group[0].ContentSequence]

    segmentation = exported.read_dicom(study_name, "seg")
    expected_mask = cv2.fillPoly(np.zeros((540, 960), np.uint8), [outline_xy.astype(np.int32)], 1)
    assert np.sum(segmentation.pixel_array[0] != expected_mask) < 0.06 * expected_mask.sum()
    report_reference = group.roi.ContentSequence[0].ReferencedSOPSequence[0]
    derivation = segmentation.PerFrameFunctionalGroupsSequence[0].DerivationImageSequence[0]
    segmentation_reference = derivation.SourceImageSequence[0]
    for keyword in ("ReferencedSOPClassUID", "ReferencedSOPInstanceUID"):
        assert report_reference[keyword].value == segmentation_reference[keyword].value
    for reference in (report_reference, segmentation_reference):
        assert reference.get("ReferencedFrameNumber") == frame_number


def test_reviewed_results_hold_the_decisions_and_pass_dciodvfy(
    validate_dicom, reviewed_example, tmp_path
):
    *segmentations, _ = datasets = list(build_dicom_results(*reviewed_example))
    for dataset in datasets:
        dataset.save_as(tmp_path / "result.dcm", enforce_file_format=True)
        validate_dicom(tmp_path / "result.dcm")
    labels = [item.SegmentSequence[0].SegmentLabel for item in segmentations]
    assert labels == ["polyp 1", "polyp 1", "possible polyp 4"]
    report = hd.sr.srread(tmp_path / "result.dcm")
    outlined = report.content.get_planar_roi_measurement_groups()
    assert [(group.tracking_identifier, group.finding_type.value) for group in outlined] == [
        ("polyp 1", "68496003"),
        ("polyp 1", "68496003"),
        ("polyp 3", "REJECTED"),
        ("polyp 4", "68496003"),
    ]
    values = {
        group.tracking_identifier: [item.value for item in group.get_measurements()]
        for group in (*outlined, *report.content.get_image_measurement_groups())
    }
    assert values["polyp 1"] == [90, 98, 15] and values["polyp 3"] == [90]
    assert values["polyp 5"] == [15] and values["review"] == [36, 3]


def list_uids(polyp_fields=None, review=None, **options):
    study = build_study([build_polyp_fields(1, **polyp_fields or {})], **options)
    return [dataset.SOPInstanceUID for dataset in build_dicom_results(study, review)]


def test_uids_change_exactly_when_the_content_does():
    segmentation_uid, report_uid = original_uids = list_uids()
    assert list_uids(name="moved/copy.dcm") == original_uids
    for changed_uids in (list_uids({"left": 501}), list_uids(PatientName="Corrected^Name")):
        assert not set(changed_uids) & set(original_uids)
    for changed_uids in (
        list_uids({"adenoma_probability": 0.6}),
        list_uids(review=Review(polyps=[{"id": 1, "decision": "DECISION_CONFIRMED"}])),
    ):
        assert changed_uids[0] == segmentation_uid and changed_uids[1] != report_uid
