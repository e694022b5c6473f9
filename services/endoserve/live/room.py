"""Assembles the capture, the analysis, the reports and the display, and runs them."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress

from endoserve.analysis.assembly import build_pipeline
from endoserve.analysis.options import AnalysisOptions
from endoserve.errors import ModelError
from endoserve.live.capture import CapturedFrame, get_time_ms
from endoserve.live.display import RoomDisplay
from endoserve.live.recorder import ExaminationRecorder
from endoserve.live.routes import build_display_app
from endoserve.live.session import AnalyzerFactory, LiveSession
from endoserve.server.listener import load_security, start_http_server
from endoserve.settings import LiveSettings, PipelineSettings, ServerSettings
from endoserve.streams.analyzer import LocalAnalyzer

logger = logging.getLogger(__name__)
POLL_INTERVAL_S = 0.25
_LISTENER_FIELDS = {"host", "tls_cert", "tls_key", "tls_client_ca", "tokens_file", "allow_insecure"}

type Capture = Callable[[Callable[[CapturedFrame], None]], Awaitable[None]]


class Room:
    """One procedure room. The constructor raises for settings that cannot work."""

    def __init__(self, settings: LiveSettings, options: AnalysisOptions) -> None:
        self._listener_settings = ServerSettings(
            http_port=settings.display_port,
            drain_s=POLL_INTERVAL_S,
            **settings.model_dump(include=_LISTENER_FIELDS),
        )
        self._tls, self._authenticator = load_security(self._listener_settings)
        self._options = options
        self.recorder = ExaminationRecorder(options, settings)
        self.display = RoomDisplay(self.recorder)
        self.display_url = ""  # set once it listens
        self.stop_requested = asyncio.Event()

    async def run(self, capture: Capture, open_analyzer: AnalyzerFactory) -> None:
        """Runs until `stop_requested` is set. However it ends, the report is written."""
        session = LiveSession(open_analyzer, self._options, self.recorder, self.display.show_result)

        def submit_frame(frame: CapturedFrame) -> None:
            self.display.record_capture(frame)
            session.submit_frame(frame)

        settings = self._listener_settings
        app = build_display_app(self.display, self.recorder, self._authenticator, settings)
        async with AsyncExitStack() as stack:
            self.display_url = await start_http_server(app, settings, self._tls, stack)
            logger.info("room display on %s", self.display_url)
            # Never cancelled: a checkpoint's thread could otherwise overwrite the final report.
            maintenance = asyncio.create_task(self._run_maintenance())
            workers = list(
                map(asyncio.ensure_future, (capture(submit_frame), session.run_analysis()))
            )
            tasks = [maintenance, *workers]
            try:
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            finally:
                stop_ms = get_time_ms()
                self.stop_requested.set()
                for worker in workers:
                    worker.cancel()
                await asyncio.wait(tasks)
                self.recorder.finish_examination(stop_ms, is_interrupted=True)
                await self.recorder.save_reports()
            for task in tasks:
                if not task.cancelled():
                    task.result()

    async def _run_maintenance(self) -> None:
        while not self.stop_requested.is_set():
            await self.recorder.update_reports(get_time_ms())
            if self._authenticator.tokens:
                self._authenticator.tokens.reload_file()
            if self._tls:
                self._tls.reload_files()
            with suppress(TimeoutError):
                await asyncio.wait_for(self.stop_requested.wait(), POLL_INTERVAL_S)


@asynccontextmanager
async def open_local_pipeline(settings: PipelineSettings) -> AsyncIterator[AnalyzerFactory]:
    """Yields a factory whose analyzers share one warm pipeline."""
    pipeline = build_pipeline(settings, low_latency=True)
    try:
        # A model server may start later, and until then the display shows the fault.
        with nullcontext() if settings.backend == "embedded" else suppress(ModelError):
            await pipeline.warm_up()
        yield lambda: nullcontext(LocalAnalyzer(pipeline))
    finally:
        await pipeline.close()
