"""The `reference` and `cluster` profiles at full size, as `make models` builds them."""

import json

import numpy as np
import pytest

from endoserve.datasets.manifest import read_manifest
from endoserve.datasets.masks import split_polyp_masks
from endoserve.models.store import load_profile
from endoserve_tools.processes import run_service, run_triton
from tests.support.agreement import assert_findings_agree
from tests.support.calls import analyze_frame
from tests.support.exports import assert_exports_agree
from tests.support.samples import build_request

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]

MODELS_BY_NAME = {
    model.card.name: model
    for name in ("reference", "cluster", "fast")
    for model in load_profile(name)
}
# Another CPU rounds differently, which can change the result for a borderline frame or two.
METRIC_TOLERANCE = 0.01


@pytest.fixture(scope="module")
def frames(data_directory):
    """Return frames of three sizes, from three sets, with no polyp, one and several."""
    rows = [row for row in read_manifest(data_directory / "manifest.csv") if row.split == "train"]

    def find_frame(set_name, accepts_areas):
        for row in (row for row in rows if row.set == set_name):
            frame = row.read_frame()
            polyp_masks = split_polyp_masks(row.read_mask((frame.width, frame.height)))
            if accepts_areas([mask.mean() for mask in polyp_masks]):
                return frame
        raise AssertionError(f"{set_name} has no matching frame")

    return [
        find_frame("polypgen-negatives", lambda areas: not areas),
        find_frame("cvc-clinicdb", lambda areas: len(areas) == 1 and areas[0] > 0.08),
        find_frame("kvasir-seg", lambda areas: len(areas) > 1 and min(areas) > 0.04),
    ]


@pytest.fixture(scope="module")
def profile_results(run_cli, data_directory):
    """Return `endoserve evaluate --json` for `cluster` and for `realtime`."""
    arguments = "evaluate", *data_directory.glob("*.csv"), "--json", "--model-timeout-s=120"
    return {
        profile: json.loads(run_cli(*arguments, "--profile", profile).stdout)
        for profile in ("cluster", "realtime")
    }


def compute_weighted_mean(results, metric):
    """Average a metric over the sets that have it, weighted by their frame counts."""
    sets = [result for result in results.values() if metric in result["figures"]]
    values = [result["figures"][metric]["value"] for result in sets]
    return np.average(values, weights=[result["frames"] for result in sets])


@pytest.mark.parametrize("name", MODELS_BY_NAME)
def test_float_exports_match_eager_network(frames, name):
    model = MODELS_BY_NAME[name]
    instance_counts = assert_exports_agree(model, frames)
    if model.card.output.kind == "instances":
        assert instance_counts[0] == 0 and instance_counts[1] >= 1 and instance_counts[2] >= 2


def test_triton_matches_embedded_on_reference_profile(
    run_cli, data_directory, triton_repository, tmp_path
):
    profile = "--profile=reference"
    run_cli("models", "repository", tmp_path, profile)
    with (
        run_triton("--model-repository", tmp_path) as triton,
        run_service(
            profile, "--backend=triton", "--backend-address", triton.grpc_address
        ) as remote,
        run_service(profile) as embedded,
    ):
        for path in (data_directory / "full-hd").iterdir():
            request = build_request(path.read_bytes())
            assert_findings_agree(analyze_frame(embedded, request), analyze_frame(remote, request))


def test_cluster_matches_its_best_model_at_held_out_hospital(profile_results):
    cards = [model.card for model in load_profile("cluster")]
    best_f1 = max(card.figures.get("test/polypgen/f1", 0) for card in cards)
    actual_f1 = profile_results["cluster"]["polypgen"]["figures"]["f1"]["value"]
    assert 0 < best_f1 <= actual_f1 + METRIC_TOLERANCE


@pytest.mark.parametrize(
    ("metric", "sign"), [("recall", 1), ("f1", 1), ("clean_frames_flagged", -1)]
)
def test_cluster_is_no_worse_than_realtime(profile_results, metric, sign):
    cluster, realtime = (
        compute_weighted_mean(profile_results[name], metric) for name in ("cluster", "realtime")
    )
    assert sign * (cluster - realtime) >= -METRIC_TOLERANCE
