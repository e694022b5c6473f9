"""Prints a batch's results on standard output, as JSON lines or as a table."""

import os
import sys
from typing import Protocol

from rich.table import Table

from endoserve.cli.terminal import create_console, escape_unprintable
from endoserve.models.modality import Modality
from endoserve.reports import formatting
from endoserve.serialization.protobuf import format_json
from endoserve.studies.study import Study
from endoserve.v1.findings_pb2 import Findings


class ResultPrinter(Protocol):
    """Receives a batch's results in order."""

    def add_findings(self, findings: Findings) -> None:
        """Receives one frame's findings."""
        ...

    def add_study(self, study: Study) -> None:
        """Receives a finished study."""
        ...

    def close(self) -> None:
        """Prints what is buffered."""
        ...


class JsonPrinter:
    """Prints each frame's findings at once, as one line of JSON."""

    def add_findings(self, findings: Findings) -> None:
        try:
            print(format_json(findings), flush=True)
        except BrokenPipeError:  # as with `| head`; the redirection silences the flush at exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise SystemExit(1) from None

    def add_study(self, study: Study) -> None: ...

    def close(self) -> None: ...


class TablePrinter:
    """Prints a row for each still, recording, sighting in a recording, and incomplete study."""

    def __init__(self, modality: Modality) -> None:
        self._modality = modality
        self._intended_use = ""
        self._table = Table(box=None)
        for heading in ("file", "quality", "polyps", "pathology", "bleeding"):
            self._table.add_column(heading, overflow="fold")

    def add_findings(self, findings: Findings) -> None:
        self._intended_use = self._intended_use or formatting.format_intended_use(findings)
        if not findings.HasField("time_ms"):
            predictions = (polyp.pathology for polyp in findings.polyps)
            self._table.add_row(
                escape_unprintable(findings.frame_id),
                formatting.format_quality(findings),
                formatting.format_polyp_result(findings),
                "\n".join(map(formatting.format_pathology, predictions)),
                formatting.format_bleeding_result(findings),
            )

    def add_study(self, study: Study) -> None:
        summary = study.build_summary()
        if summary.complete and not study.has_timestamps:
            return  # each of its stills has a row
        polyp_text, bleeding_text = formatting.format_study_results(summary)
        unreadable = max(summary.polyp_coverage.unreadable, summary.bleeding_coverage.unreadable)
        frame_count = formatting.format_count(summary.frames, "frame") or "no frames"
        name = f"{escape_unprintable(study.name)} ({frame_count})"
        quality = f"{unreadable:.0%} unreadable" if summary.frames else ""
        self._table.add_row(name, quality, polyp_text, "", bleeding_text)
        for polyp in summary.polyps:
            if study.best_frames["polyp", polyp.id].has_timestamp:
                span = formatting.format_time_span(polyp)
                pathology = formatting.format_pathology(polyp.pathology)
                self._table.add_row(f"  {span}", "", f"polyp {polyp.id}", pathology, "")
        for episode in summary.bleeding_episodes:
            if study.best_frames["bleeding", episode.id].has_timestamp:
                span = formatting.format_time_span(episode)
                self._table.add_row(f"  {span}", "", "", "", f"episode {episode.id}")

    def close(self) -> None:
        if self._table.rows:
            create_console().print(self._table)
            print(escape_unprintable(f"Analysed as {self._modality}. {self._intended_use}"))
