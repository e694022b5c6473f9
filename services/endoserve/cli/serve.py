"""`endoserve serve`."""

from endoserve.runtime.signals import exit_on_stop_signals
from endoserve.settings import PipelineSettings, ServerSettings


def run_service(server_settings: ServerSettings, pipeline_settings: PipelineSettings) -> None:
    """Run the service. The log goes to stderr, and a JSON audit line for each call to stdout."""
    exit_on_stop_signals()  # before the imports, which take seconds
    from endoserve.runtime.process import run_event_loop
    from endoserve.server.lifecycle import run_server
    from endoserve.server.logs import configure_logging

    configure_logging(server_settings)
    run_event_loop(run_server(server_settings, pipeline_settings))
