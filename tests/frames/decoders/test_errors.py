import numpy as np
import pytest
from pydicom import Dataset

from endoserve.errors import BadInputError
from endoserve.frames.decoders.errors import convert_decode_errors
from endoserve.frames.media import decode_still
from tests.support.samples import build_dicom, encode_dicom, encode_image


def test_parser_error_becomes_bad_input_without_its_text():
    with pytest.raises(BadInputError) as raised, convert_decode_errors("damaged"):
        Dataset()["PatientName"]
    assert str(raised.value) == "damaged (KeyError)"


@pytest.mark.parametrize("encode", [encode_image, lambda: encode_dicom(build_dicom())])
@pytest.mark.parametrize(
    ("broken_function", "expected_type"),
    [(lambda pixels: pixels + None, TypeError), (np.linalg.inv, ValueError)],
)
def test_bug_in_decoder_is_not_reported_as_bad_input(
    monkeypatch, encode, broken_function, expected_type
):
    monkeypatch.setattr("endoserve.frames.decoders.image.reduce_to_working_size", broken_function)
    monkeypatch.setattr(
        "endoserve.frames.decoders.dicom_frame._convert_to_rgb",
        lambda pixels, _: broken_function(pixels),
    )
    with pytest.raises(expected_type):
        decode_still(encode())
