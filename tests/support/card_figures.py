"""Compares the figures on a model's card with what the pipeline measures."""

from collections import defaultdict

from endoserve.datasets.loading import read_datasets
from endoserve.evaluation.evaluator import evaluate_rows
from endoserve.settings import PipelineSettings
from endoserve.streams.analyzer import create_local_analyzer

# Another CPU rounds differently, which can change the result for a borderline frame. One frame
# moves a metric by less than this fraction of its confidence interval's width.
INTERVAL_FRACTION = 1 / 6
MIN_TOLERANCE = 0.02


def read_public_test_rows(data_directory):
    """Return the test split of every public manifest."""
    return read_datasets(sorted(data_directory.glob("*.csv")), splits=["test"])


def group_test_figures(card):
    """Return the card's `test/SET/METRIC` figures as {set: {metric: value}}."""
    figures_by_set = defaultdict(dict)
    for key, value in card.figures.items():
        if key.startswith("test/") and not key.startswith("test/scene/"):  # "scene" is no set
            _, set_name, metric = key.split("/")
            figures_by_set[set_name][metric] = value
    return dict(figures_by_set)


def assert_figures_reproduce(figures_by_set, results):
    """Assert that `evaluate_rows`' results give each figure of `figures_by_set`."""
    assert figures_by_set
    for set_name, figures in figures_by_set.items():
        for metric, card_value in figures.items():
            estimate = results[set_name].figures.get(metric)
            assert estimate, f"{set_name}/{metric} was not measured"
            tolerance = max(MIN_TOLERANCE, (estimate.high - estimate.low) * INTERVAL_FRACTION)
            assert abs(estimate.value - card_value) <= tolerance, f"{set_name}/{metric}"


async def evaluate_sets(models, rows, set_names):
    analyzer = create_local_analyzer(PipelineSettings(model_timeout_s=120), models)
    try:
        return await evaluate_rows(analyzer, [row for row in rows if row.set in set_names])
    finally:
        await analyzer.close()
