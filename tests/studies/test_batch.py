from unittest import mock

import numpy as np
import pydicom
import pytest
from pydicom import uid

from endoserve.streams.summary import Summarizer
from endoserve.studies import reading
from tests.support.samples import (
    build_dicom,
    encode_dicom,
    encode_image,
    render_screen,
    write_video,
)


def spy_on(target, name):
    return mock.patch.object(target, name, autospec=True, side_effect=getattr(target, name))


@pytest.mark.parametrize("frame_count", [1, 2])
def test_dicom_header_is_parsed_once(call_cli, tmp_path, frame_count):
    pixels = np.stack([render_screen()] * frame_count).squeeze()
    dataset = build_dicom(pixels, sop_class=uid.VideoEndoscopicImageStorage)
    (tmp_path / "input.dcm").write_bytes(encode_dicom(dataset))
    options = [f"--{kind}={tmp_path / 'out'}" for kind in ("dicom", "fhir", "report", "overlay")]
    with spy_on(pydicom.filereader, "read_preamble") as read_preamble:
        call_cli("analyze", tmp_path / "input.dcm", *options)
    assert read_preamble.call_count == 1


def test_still_is_decoded_once_for_its_overlay_and_report(call_cli, tmp_path):
    (tmp_path / "frame.jpg").write_bytes(encode_image())
    with spy_on(reading, "decode_still") as decode_still:
        call_cli("analyze", tmp_path / "frame.jpg", "--overlay", tmp_path, "--report", tmp_path)
    assert decode_still.call_count == 1


def test_recording_is_summarized_once(call_cli, tmp_path):
    path = write_video(tmp_path / "clip.mp4", [render_screen()] * 3)
    with spy_on(Summarizer, "add_result") as add_result:
        call_cli("analyze", path, "--report", tmp_path)
    assert add_result.call_count == 3
