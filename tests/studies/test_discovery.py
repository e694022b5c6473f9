import os
import random

import pytest
from PIL import Image
from pydicom import uid

from endoserve.studies.discovery import OVERLAY_MARKER, InputSet
from endoserve.v1.summary_pb2 import PRESENCE_ABSENT, PRESENCE_INDETERMINATE, PRESENCE_PRESENT
from tests.support.samples import (
    STUDY_UID,
    build_dicom,
    encode_dicom,
    encode_image,
    render_clean_screen,
    render_screen,
    write_video,
)

UNKNOWN_BINARY = b"\x01\x02" + random.Random(0).randbytes(20_000)


def write_files(directory, contents):
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def discover_inputs(directory):
    input_set = InputSet(temporary_prefix=f"{directory}/")
    input_set.add_path(str(directory))
    return input_set


def get_presences(studies):
    return {
        name: study.build_summary().polyp_conclusion.presence for name, study in studies.items()
    }


def test_files_are_recognized_by_content(tmp_path):
    video = write_video(tmp_path / "a.ts", [render_screen()] * 2).read_bytes()
    image, dicom = encode_image(), encode_dicom(build_dicom())
    write_files(
        tmp_path, {"b.txt": video, "c.mp4": image, "d": image, "e.jpg": dicom, ".f/.g": image}
    )
    kinds = {
        item.name: (item.is_recording, bool(item.dicom_header))
        for item in discover_inputs(tmp_path).files
    }
    assert kinds == {
        "a.ts": (True, False),
        "b.txt": (True, False),
        "c.mp4": (False, False),
        "d": (False, False),
        "e.jpg": (False, True),
        ".f/.g": (False, False),
    }


def test_files_that_cannot_hold_endoscopy_are_ignored(tmp_path):
    write_files(
        tmp_path,
        {
            "a.jpg": encode_image(),
            "a.overlay.jpg": encode_image(comment=OVERLAY_MARKER),
            "b.overlay.jpg": encode_image(),
            "ct.dcm": encode_dicom(build_dicom(sop_class=uid.CTImageStorage, Modality="CT")),
            "notes.txt": b"a note",
            "._a.jpg": UNKNOWN_BINARY,
            ".thumbnails/a.jpg": encode_image(),
        },
    )
    os.mkfifo(tmp_path / "pipe")
    input_set = discover_inputs(tmp_path)
    assert [item.name for item in input_set.files] == ["a.jpg", "b.overlay.jpg"]
    assert input_set.ignored_names == ["a.overlay.jpg", "ct.dcm", "notes.txt", "pipe"]
    assert not input_set.failures


@pytest.mark.parametrize("name", ["recording.xyz", "recording.mp4", "IM0002"])
async def test_unreadable_file_makes_only_its_directory_incomplete(analyze_paths, tmp_path, name):
    clean = encode_image(render_clean_screen())
    write_files(tmp_path, {"a/1.jpg": clean, f"a/{name}": UNKNOWN_BINARY, "b/1.jpg": clean})
    studies = await analyze_paths("a", "b")
    assert get_presences(studies) == {"a": PRESENCE_INDETERMINATE, "b": PRESENCE_ABSENT}
    summary = studies["a"].build_summary()
    assert [(item.name, item.count) for item in summary.omissions] == [(f"a/{name}", 1)]
    assert summary.coverage_is_upper_bound


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a/video.xyz", PRESENCE_INDETERMINATE),
        ("b/IM0002", PRESENCE_INDETERMINATE),
        ("b/video.mp4", PRESENCE_ABSENT),
    ],
)
async def test_unreadable_file_makes_a_possibly_related_dicom_study_incomplete(
    analyze_paths, tmp_path, name, expected
):
    write_files(
        tmp_path,
        {"a/IM0001": encode_dicom(build_dicom(render_clean_screen())), name: UNKNOWN_BINARY},
    )
    assert get_presences(await analyze_paths("."))[STUDY_UID] == expected


async def test_unreadable_dicom_object_belongs_to_its_own_study(analyze_paths, tmp_path):
    datasets = {
        "1": build_dicom(render_clean_screen()),
        "2": build_dicom(sop_class="1.2.3.4", Modality="XC"),
        "3": build_dicom(render_clean_screen(), StudyInstanceUID="2.25.7"),
    }
    write_files(tmp_path, {name: encode_dicom(dataset) for name, dataset in datasets.items()})
    presences = get_presences(await analyze_paths("."))
    assert presences == {STUDY_UID: PRESENCE_INDETERMINATE, "2.25.7": PRESENCE_ABSENT}


async def test_unreadable_file_without_a_study_gets_one(analyze_paths, tmp_path):
    write_files(tmp_path, {"a.mp4": UNKNOWN_BINARY})
    assert get_presences(await analyze_paths("a.mp4", "typo.mp4")) == {
        "a.mp4": PRESENCE_INDETERMINATE
    }


async def test_broken_link_makes_its_directory_incomplete(analyze_paths, tmp_path):
    write_files(tmp_path, {"a/1.jpg": encode_image(render_clean_screen())})
    (tmp_path / "a/2.jpg").symlink_to("missing.jpg")
    assert get_presences(await analyze_paths("a/")) == {"a": PRESENCE_INDETERMINATE}


async def test_directory_study_names_the_recordings_that_it_excludes(analyze_paths, tmp_path):
    write_files(tmp_path, {"a/1.jpg": encode_image(render_clean_screen())})
    write_video(tmp_path / "a/2.ts", [render_screen()] * 6)
    studies = await analyze_paths("a")
    assert get_presences(studies) == {"a": PRESENCE_ABSENT, "a/2.ts": PRESENCE_PRESENT}
    assert studies["a"].separate_inputs == ["a/2.ts"]


async def test_every_page_of_an_image_file_is_a_still_of_its_directory(analyze_paths, tmp_path):
    pages = [Image.fromarray(render_screen())]
    tiff = encode_image(render_clean_screen(), "TIFF", save_all=True, append_images=pages)
    write_files(tmp_path, {"a/pages.tif": tiff})
    studies = await analyze_paths("a")
    assert get_presences(studies) == {"a": PRESENCE_PRESENT}
    assert studies["a"].build_summary().polyps[0].best_frame_id == "a/pages.tif#1"
