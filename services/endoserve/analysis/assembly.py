"""Builds the pipeline from settings, for the server, the commands, evaluation and training."""

from endoserve.analysis.pipeline import Pipeline, PipelineObserver
from endoserve.backends.factory import create_backend
from endoserve.models.store import Model, load_profile
from endoserve.settings import PipelineSettings


def load_models(settings: PipelineSettings) -> list[Model]:
    """Loads the models of `settings.profile`."""
    return load_profile(settings.profile, settings.model_store, settings.exports)


def build_pipeline(
    settings: PipelineSettings,
    models: list[Model] | None = None,
    *,
    observer: PipelineObserver | None = None,
    low_latency: bool = False,
) -> Pipeline:
    """Builds a pipeline that runs `models`, by default the profile's, on the configured backend.

    `low_latency` trades a longer start-up for a lower single-frame latency. A remote backend
    requires a running event loop. The caller must close the pipeline.
    """
    models = models or load_models(settings)
    backend = create_backend(settings, models, low_latency=low_latency)
    cards = [model.active_card for model in models]
    return Pipeline(cards, backend, settings.model_timeout_s, observer)
