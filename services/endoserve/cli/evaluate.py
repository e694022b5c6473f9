"""`endoserve evaluate`."""

import dataclasses
import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from endoserve.cli.options import JsonOption
from endoserve.cli.terminal import (
    create_console,
    create_progress_bar,
    escape_unprintable,
    print_error,
)
from endoserve.errors import BadInputError
from endoserve.settings import ClientSettings, PipelineSettings

if TYPE_CHECKING:
    from endoserve.evaluation.metrics import SetMetrics
    from endoserve.evaluation.video_metrics import VideoMetrics


def evaluate_models(
    manifests: Annotated[
        list[Path],
        Argument(
            help="CSV, COCO (.json) or YOLO (.yaml) labels; see docs/training.md. Or videos, each "
            "with its boxes in a CSV file of the same name, or with none if it has no polyp."
        ),
    ],
    pipeline_settings: PipelineSettings,
    client_settings: ClientSettings,
    split: Annotated[Literal["train", "val", "test"], Option(help="Split to score.")] = "test",
    set_names: Annotated[
        list[str] | None, Option("--set", help="Score only this set. Repeatable.")
    ] = None,
    sequence_sets: Annotated[
        list[str] | None,
        Option(
            "--sequences",
            help="Measure reaction time in this set, whose groups are videos in row order. "
            "Repeatable.",
        ),
    ] = None,
    allow_missing_masks: Annotated[
        bool,
        Option("--allow-missing-masks", help="Score a finding without a mask by frame only."),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Score a profile on labeled frames or videos, through the served pipeline."""
    from endoserve.cli.analyzer import open_analyzer
    from endoserve.datasets.loading import read_datasets
    from endoserve.evaluation.evaluator import evaluate_rows
    from endoserve.evaluation.video import is_video_file
    from endoserve.runtime.process import run_event_loop

    if videos := [path for path in manifests if is_video_file(path)]:
        if other_paths := [path for path in manifests if path not in videos]:
            raise BadInputError(
                f"{other_paths[0]}: expected a video, like {videos[0]}; a video's labels are found "
                "by its name, and labeled frames need a separate command"
            )
        if set_names or sequence_sets:
            raise BadInputError("--set and --sequences select labeled frames, not videos")
        _evaluate_videos(videos, pipeline_settings, client_settings, as_json=as_json)
        return

    set_names, sequence_sets = set_names or [], sequence_sets or []
    rows = read_datasets(
        manifests,
        splits=[split],
        set_names=set_names,
        default_split=split,
        allow_missing_masks=allow_missing_masks,
    )
    file_names = ", ".join(map(str, manifests))
    if missing_sets := {*set_names, *sequence_sets} - {row.set for row in rows}:
        raise BadInputError(f"{file_names}: no {split} rows in the set {min(missing_sets)}")
    if not rows:
        raise BadInputError(f"{file_names}: no {split} rows; choose another --split")

    async def run_evaluation() -> dict[str, SetMetrics]:
        async with open_analyzer(pipeline_settings, client_settings) as analyzer:
            with create_progress_bar() as progress:
                task = progress.add_task("Scoring", total=len(rows))
                return await evaluate_rows(
                    analyzer, rows, lambda: progress.advance(task), sequence_sets=sequence_sets
                )

    results = run_event_loop(run_evaluation())
    for set_name in sorted({row.set for row in rows} - results.keys()):
        print_error(f"the set {set_name} has no labels that this profile's models can be scored on")
    if as_json:
        print(json.dumps({name: dataclasses.asdict(result) for name, result in results.items()}))
    else:
        _print_metrics(results)


def _evaluate_videos(
    paths: list[Path],
    pipeline_settings: PipelineSettings,
    client_settings: ClientSettings,
    *,
    as_json: bool,
) -> None:
    from endoserve.cli.analyzer import open_analyzer
    from endoserve.evaluation.video import score_video
    from endoserve.evaluation.video_labels import find_label_file, read_video_labels
    from endoserve.evaluation.video_metrics import VideoScore, compute_video_metrics
    from endoserve.runtime.process import run_event_loop

    labels_by_path = {}
    for path in {path.resolve(): path for path in paths}.values():
        label_path = find_label_file(path)
        labels_by_path[path] = read_video_labels(label_path) if label_path else {}
        if not label_path:
            print_error(f"{path} is scored as polyp-free: there is no {path.stem}.csv beside it")

    async def score_videos() -> dict[str, VideoScore]:
        async with open_analyzer(pipeline_settings, client_settings) as analyzer:
            with create_progress_bar() as progress:
                advance = partial(progress.advance, progress.add_task("Scoring", total=None))
                return {
                    str(path): await score_video(analyzer, path, labels, advance)
                    for path, labels in labels_by_path.items()
                }

    scores = run_event_loop(score_videos())
    results = {name: compute_video_metrics([score]) for name, score in scores.items()}
    total = compute_video_metrics(list(scores.values()))
    if as_json:
        print(json.dumps({"videos": results, "total": total}, default=dataclasses.asdict))
    else:
        _print_video_metrics(results | ({"all videos": total} if len(results) > 1 else {}))


def _print_video_metrics(results: dict[str, VideoMetrics]) -> None:
    from rich.table import Column, Table

    table = Table(Column("video", overflow="fold"), "figure", "value", box=None)
    for video_name, metrics in results.items():
        label = escape_unprintable(video_name)
        for name, value in dataclasses.asdict(metrics).items():
            if value is not None:
                table.add_row(label, name, f"{round(value, 3):g}")
                label = ""
    create_console().print(table)


def _print_metrics(results: dict[str, SetMetrics]) -> None:
    from rich.table import Table

    table = Table("set", "figure", "value", "95% interval", box=None)
    for set_name, metrics in results.items():
        frame_count = f"{metrics.frames} frames"
        table.add_row(escape_unprintable(set_name), frame_count, "", f"over {metrics.resampled}")
        for name, estimate in metrics.figures.items():
            interval = f"{estimate.low:.3f} to {estimate.high:.3f}"
            table.add_row("", escape_unprintable(name), f"{estimate.value:.3f}", interval)
    create_console().print(table)
