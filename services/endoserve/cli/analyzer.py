"""Opens the analyzer that a command's options select."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from endoserve.settings import ClientSettings, PipelineSettings
from endoserve.streams.analyzer import Analyzer, create_local_analyzer


@asynccontextmanager
async def open_analyzer(
    pipeline_settings: PipelineSettings, client_settings: ClientSettings
) -> AsyncIterator[Analyzer]:
    """Yields a remote analyzer if `client_settings.server` is set, and otherwise a local one."""
    analyzer: Analyzer
    if client_settings.server:
        from endoserve.client.remote_analyzer import RemoteAnalyzer

        analyzer = RemoteAnalyzer(client_settings)
    else:
        analyzer = create_local_analyzer(pipeline_settings)
    try:
        yield analyzer
    finally:
        await analyzer.close()
