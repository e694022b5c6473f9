"""Slow checks of the CPU profiles: every figure on their cards, and a soak test."""

from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from endoserve.models.store import load_profile
from endoserve.v1.frame_analysis_pb2_grpc import FrameAnalysisStub
from endoserve_tools.processes import run_service
from tests.support.calls import open_channel
from tests.support.card_figures import (
    assert_figures_reproduce,
    evaluate_sets,
    group_test_figures,
    read_public_test_rows,
)
from tests.support.samples import assert_polyp_found, build_request

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]


@pytest.mark.parametrize(("profile", "model_count"), [("realtime", 3), ("fast", 1)])
async def test_pipeline_reproduces_every_card_figure(data_directory, profile, model_count):
    """The pathology card's figures are for the polyps that `realtime` finds."""
    rows, models = read_public_test_rows(data_directory), load_profile(profile)[:model_count]
    results = await evaluate_sets(models, rows, {row.set for row in rows})
    photograph_sets = {row.set for row in rows if row.outside_body}
    for model in models:
        figures_by_set = group_test_figures(model.card)
        if "scene" not in model.roles:  # its card was measured without the scene's suppression
            figures_by_set = {k: v for k, v in figures_by_set.items() if k not in photograph_sets}
        assert_figures_reproduce(figures_by_set, results)


def test_ten_thousand_calls_give_same_result_and_leak_no_threads_or_files():
    request, handle_counts = build_request(), []
    with run_service() as server, open_channel(server) as channel, ThreadPoolExecutor(4) as pool:
        stub, process = FrameAnalysisStub(channel), psutil.Process(server.process.pid)
        for call_count in (500, 9500):
            for response in pool.map(stub.AnalyzeFrame, [request] * call_count):
                assert_polyp_found(response.findings)
            handle_counts.append(process.num_threads() + process.num_fds())
    assert handle_counts[1] <= handle_counts[0] + 4
