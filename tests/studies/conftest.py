import pytest

from endoserve.settings import AnalysisSettings
from endoserve.studies.batch import analyze_inputs
from endoserve.studies.discovery import InputSet
from endoserve.studies.study import Study


@pytest.fixture
def analyze_paths(analyzer, tmp_path, monkeypatch):
    """Returns a function that analyzes paths below `tmp_path`, and gives the studies by name."""
    monkeypatch.chdir(tmp_path)

    async def run_batch(*paths):
        input_set = InputSet()
        for path in paths:
            input_set.add_path(str(path))
        events = analyze_inputs(analyzer, input_set, AnalysisSettings(only="polyps"))
        return {event.name: event async for event in events if isinstance(event, Study)}

    return run_batch
