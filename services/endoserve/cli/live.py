"""`endoserve live`."""

import asyncio
from contextlib import nullcontext
from functools import partial
from typing import Annotated

import typer

from endoserve.runtime.signals import STOP_SIGNALS, exit_on_stop_signals
from endoserve.settings import ClientSettings, LiveSettings, PipelineSettings, ServerSettings

_SOURCE_HELP = "A V4L2 device, such as /dev/video0, or an rtsp://, srt:// or udp:// address."


def run_live(
    source: Annotated[str, typer.Argument(help=_SOURCE_HELP)],
    live_settings: LiveSettings,
    pipeline_settings: PipelineSettings,
    client_settings: ClientSettings,
) -> None:
    """Analyze a live colonoscopy, serve a room display, and write each examination's report.

    It runs until Ctrl-C or SIGTERM, and reconnects to the source and the server by itself.
    """
    exit_on_stop_signals()
    from endoserve.runtime.process import run_event_loop
    from endoserve.server.logs import configure_logging

    configure_logging(ServerSettings())
    run_event_loop(_run_room(source, live_settings, pipeline_settings, client_settings))


async def _run_room(
    source: str,
    live_settings: LiveSettings,
    pipeline_settings: PipelineSettings,
    client_settings: ClientSettings,
) -> None:
    from endoserve.analysis.options import AnalysisOptions
    from endoserve.cli.analyzer import open_analyzer
    from endoserve.live.address import parse_source_address
    from endoserve.live.capture import run_capture
    from endoserve.live.room import Room, open_local_pipeline

    address = parse_source_address(source, live_settings)
    # A failed model must not hide the other models' findings during a procedure.
    room = Room(live_settings, AnalysisOptions(allow_partial=True))
    # Each reconnection opens a new channel, which rereads the credentials and skips gRPC's backoff.
    open_remote = partial(open_analyzer, pipeline_settings, client_settings)
    if client_settings.server:
        async with open_remote():  # invalid settings fail now, not at the first frame
            pass
    async with (
        nullcontext(open_remote)
        if client_settings.server
        else open_local_pipeline(pipeline_settings)
    ) as analyzer_factory:
        for signal_number in STOP_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(signal_number, room.stop_requested.set)
        await room.run(partial(run_capture, address), analyzer_factory)
