import pytest
from pydicom import Dataset

from endoserve.frames.anatomy import classify_anatomy, matches_modality
from endoserve.frames.media import decode_still
from tests.support.samples import build_dicom, encode_dicom, render_screen


@pytest.mark.parametrize(
    ("descriptions", "expected"),
    [
        (["Gastroscopy"], "upper_gi"),
        (["ÖGD"], "upper_gi"),
        (["UPPER_GI_ENDOSCOPY"], "upper_gi"),
        (["Oesophago-gastro-duodenoscopy"], "upper_gi"),
        (["COLON", "Gastroskopie"], "upper_gi"),
        (["Bronchoscopy"], "other"),
        (["Small bowel capsule"], "small_bowel"),
        (["Ileocolonoscopy"], "colon"),
        (["Koloskopie"], "colon"),
        (["Gastroscopy and colonoscopy"], None),
        (["Gastroscopy and colonoscopy", "STOMACH"], "upper_gi"),
        (["Gastroenterology", "Endoscopy", ""], None),
    ],
)
def test_descriptions_are_classified(descriptions, expected):
    assert classify_anatomy(descriptions) == expected


def test_gastroscopy_matches_no_modality():
    assert not matches_modality("upper_gi", "colonoscopy")
    assert not matches_modality("upper_gi", "capsule")
    assert matches_modality("small_bowel", "capsule")
    assert matches_modality(None, "colonoscopy")


def test_dicom_frame_carries_declared_anatomy():
    stomach = Dataset()
    stomach.CodeValue = "69695003"
    for attributes, expected in [
        ({}, None),
        ({"BodyPartExamined": "COLON"}, "colon"),
        ({"StudyDescription": "Gastroscopy"}, "upper_gi"),
        ({"AnatomicRegionSequence": [stomach]}, "upper_gi"),
    ]:
        encoded = encode_dicom(build_dicom(render_screen((192, 108)), **attributes))
        assert decode_still(encoded).declared_anatomy == expected
