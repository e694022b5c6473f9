"""Writes the requested output files. Each appears whole, or not at all."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import simplejpeg  # type: ignore[import-untyped]

from endoserve.arrays import Array
from endoserve.reports import naming
from endoserve.reports.overlay import draw_overlay
from endoserve.serialization.files import write_atomically
from endoserve.settings import OutputSettings
from endoserve.streams.result import FrameResult
from endoserve.studies.discovery import OVERLAY_MARKER
from endoserve.studies.inputs import InputFile, InputFrame
from endoserve.studies.study import Study
from endoserve.v1.review_pb2 import Review

if TYPE_CHECKING:
    from endoserve.reports.overlay_video import OverlayVideoWriter


class ReportWriter(ExitStack):
    """Writes overlays and reports. Each format's libraries are imported only when it is used."""

    def __init__(self, settings: OutputSettings, input_files: Iterable[InputFile] = ()) -> None:
        super().__init__()
        self._settings = settings
        self._files_by_study: dict[str, list[InputFile]] = defaultdict(list)
        for input_file in input_files:
            self._files_by_study[input_file.study_name].append(input_file)
        self._outputs_by_study: dict[str, naming.StudyOutputs] = {}
        self._video_writers: dict[int, OverlayVideoWriter] = {}  # the open one, by its file's index
        self._directories = list(filter(None, (settings.overlay, settings.report, settings.fhir)))
        # An unwritable directory fails now, rather than after an hour of analysis.
        for directory in filter(None, (*self._directories, settings.dicom)):
            directory.mkdir(parents=True, exist_ok=True)

    def write_overlay(self, result: FrameResult[InputFrame]) -> None:
        """Writes a still's overlay, or appends a frame to its recording's overlay video."""
        source, directory = result.source, self._settings.overlay
        if not directory:
            return
        input_file, show_screen = source.input_file, self._settings.show_screen
        if video_writer := self._video_writers.get(input_file.index):
            video_writer.write_frame(result)
            return
        self._finish_video()
        study_files = self._files_by_study[input_file.study_name] or [input_file]
        outputs = self._get_outputs(input_file.study_name, study_files)
        stem, comment = outputs.file_stems[input_file.index], f"{OVERLAY_MARKER} {outputs.input_id}"
        if not source.is_still:
            from endoserve.reports.overlay_video import OverlayVideoWriter

            output_file = outputs.write_file(directory, stem, naming.OVERLAY_VIDEO_SUFFIX)
            video_writer = OverlayVideoWriter(output_file, comment, show_screen=show_screen)
            self._video_writers[input_file.index] = self.enter_context(video_writer)
            video_writer.write_frame(result)
        elif result.findings.width:  # 0 if the frame could not be decoded
            rgb = draw_overlay(source.get_full_size_rgb(), result.findings, show_screen=show_screen)
            stem += f".page-{source.index + 1}" if source.index else ""
            with outputs.write_file(directory, stem, naming.OVERLAY_IMAGE_SUFFIX) as path:
                path.write_bytes(_encode_overlay(rgb, comment))

    def write_study(self, study: Study, review: Review | None = None) -> None:
        """Writes the study's HTML report, FHIR bundle and DICOM results, as requested.

        Raises BadInputError, before it writes any of them, if `review` does not fit the study.
        """
        if any(input_file.index in self._video_writers for input_file in study.input_files):
            self._finish_video()
        if directory := self._settings.report:
            self._write_html(study, review, directory)
        if directory := self._settings.fhir:
            self._write_fhir(study, review, directory)
        if directory := self._settings.dicom:
            from endoserve.reports.dicom import build_dicom_results

            for dataset in build_dicom_results(study, review):  # a UID identifies the content
                name = f"{dataset.SOPInstanceUID}.{dataset.Modality.lower()}.dcm"
                with write_atomically(directory / name) as path:
                    dataset.save_as(path, enforce_file_format=True)

    def _write_html(self, study: Study, review: Review | None, directory: Path) -> None:
        from endoserve.reports.html import render_report

        outputs = self._get_outputs(study.name, study.input_files)
        with (
            outputs.write_file(directory, outputs.study_stem, naming.REPORT_SUFFIX) as path,
            path.open("w", encoding="utf-8", errors="backslashreplace") as file,
        ):
            file.writelines(render_report(study, review))
            file.write(f"\n<!-- input {outputs.input_id} -->\n")

    def _write_fhir(self, study: Study, review: Review | None, directory: Path) -> None:
        from endoserve.reports.fhir import build_fhir_bundle

        outputs = self._get_outputs(study.name, study.input_files)
        bundle = build_fhir_bundle(study, review) | {"id": outputs.input_id}
        with outputs.write_file(directory, outputs.study_stem, naming.FHIR_SUFFIX) as path:
            path.write_text(json.dumps(bundle, indent=2))

    def _get_outputs(self, study_name: str, files: Sequence[InputFile]) -> naming.StudyOutputs:
        if study_name not in self._outputs_by_study:
            outputs = naming.StudyOutputs(study_name, files, self._directories)
            self._outputs_by_study[study_name] = outputs
        return self._outputs_by_study[study_name]

    def _finish_video(self) -> None:
        self._video_writers.clear()
        self.close()


def _encode_overlay(rgb: Array, comment: str) -> bytes:
    """Returns a JPEG with a COM segment after its JFIF segment, which must come first."""
    jpeg: bytes = simplejpeg.encode_jpeg(rgb, quality=90, colorsubsampling="420", fastdct=True)
    offset = 4 + int.from_bytes(jpeg[4:6])
    segment = b"\xff\xfe" + (len(comment) + 2).to_bytes(2) + comment.encode("ascii")
    return jpeg[:offset] + segment + jpeg[offset:]
