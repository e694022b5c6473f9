"""The shipped models, against their cards and under the Helm chart's default settings."""

import json
import re
import subprocess
from collections import Counter
from dataclasses import replace
from functools import partial

import pytest

from endoserve.analysis.options import AnalysisOptions
from endoserve.errors import ConfigurationError
from endoserve.frames.frame import Frame
from endoserve.models.store import load_profile
from endoserve.settings import PipelineSettings
from tests.support.card_figures import (
    assert_figures_reproduce,
    evaluate_sets,
    group_test_figures,
    read_public_test_rows,
)
from tests.support.paths import CHART_DIRECTORY

# These tests analyze several hundred frames, which takes minutes on a busy machine.
pytestmark = pytest.mark.timeout(1800)

DEFAULT_MODELS = load_profile(PipelineSettings().profile)


@pytest.fixture(scope="module")
def test_rows(data_directory):
    return read_public_test_rows(data_directory)


def select_smallest_sets(card, rows):
    """Return the card's figures for its smallest set with findings, and its smallest clean set."""
    figures_by_set, row_counts = group_test_figures(card), Counter(row.set for row in rows)
    clean_sets = row_counts.keys() - {
        row.set for row in rows if "present" in (row.polyp, row.blood)
    }
    positive_sets = {
        set_name
        for set_name, figures in figures_by_set.items()
        if not all(metric.startswith("clean_") for metric in figures)
    }
    # A set with masks checks the outlines too.
    mask_sets = {set_name for set_name in positive_sets if "dice" in figures_by_set[set_name]}
    positive_sets = mask_sets or positive_sets
    assert positive_sets & row_counts.keys()
    selected = [
        set_name
        for candidates in (positive_sets, clean_sets)
        for set_name in sorted(
            sorted(candidates & figures_by_set.keys() & row_counts.keys()), key=row_counts.get
        )[:1]
    ]
    return {set_name: figures_by_set[set_name] for set_name in selected}


async def test_default_models_reproduce_card_figures(test_rows):
    """tests/test_full.py checks every set."""
    selections = [select_smallest_sets(model.card, test_rows) for model in DEFAULT_MODELS]
    results = await evaluate_sets(DEFAULT_MODELS, test_rows, set().union(*selections))
    for figures_by_set in selections:
        assert_figures_reproduce(figures_by_set, results)


async def test_card_comparison_rejects_degraded_model(test_rows):
    localizer = next(model for model in DEFAULT_MODELS if model.card.role == "localizer")
    set_name, figures = next(iter(select_smallest_sets(localizer.card, test_rows).items()))
    # This threshold shrinks every outline, and leaves most polyps found.
    thresholds = localizer.card.thresholds
    thresholds = thresholds | {"pixel": thresholds["pixel"].model_copy(update={"value": 0.97})}
    degraded = replace(localizer, card=localizer.card.model_copy(update={"thresholds": thresholds}))
    results = await evaluate_sets([degraded], test_rows, {set_name})
    assert results[set_name].figures["recall"].value > 0.5
    with pytest.raises(AssertionError):
        assert_figures_reproduce({set_name: figures}, results)


def test_chart_default_profile_passes_chart_test(find_program, call_cli):
    """`helm test` runs `endoserve check`. Here it runs on the CPU, in this process."""
    command = [find_program("helm"), "template", CHART_DIRECTORY, "--kube-version=1.34"]
    manifests = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    (profile,) = re.findall(r'ENDOSERVE_PROFILE\W+value: "?([\w-]+)', manifests)
    models = load_profile(profile)
    try:
        for model in models:
            model.get_graph_path()
    except ConfigurationError:
        pytest.skip(f"the profile {profile} is not built: make models PROFILE={profile}")
    output = call_cli("check", "--profile", profile, "--model-timeout-s=120").out
    assert set(re.findall(r"^ok: (\S+)", output, re.M)) == {model.card.name for model in models}


def test_fast_profile_passes_check_without_exports(call_cli, tmp_path):
    output = call_cli("check", "--profile=fast", "--exports", tmp_path).out
    assert "ok: polyp-localizer-student" in output


def test_fast_profile_does_not_take_capsule_frame_for_colonoscopy(call_cli, test_rows):
    row = next(row for row in test_rows if row.modality == "capsule")
    findings = json.loads(call_cli("analyze", row.image, "--profile=fast", "--json").out)
    assert findings["scene"]["capsule"]["detected"]
    assert findings["polyp_status"] == "ANALYSIS_STATUS_NOT_VALIDATED"


@pytest.mark.parametrize(
    ("set_name", "channel_order", "expected"),
    [
        ("imagenet", [0, 1, 2], "outside_body"),
        ("kvasir-seg", [2, 1, 0], "wrong_colors"),
        ("kvasir-seg", [0, 1, 2], None),
    ],
)
async def test_default_scene_model_recognizes_real_frames(
    analyzer, test_rows, set_name, channel_order, expected
):
    labels, label_names = [], ("outside_body", "wrong_colors")
    for row in [row for row in test_rows if row.set == set_name][:20]:
        rgb = row.read_frame().rgb[..., channel_order].copy()
        read_frame = partial(Frame, rgb, rgb.shape[1], rgb.shape[0])
        scene = (await analyzer.analyze_frame(read_frame, AnalysisOptions())).scene
        # A photograph has no right colors, so `wrong_colors` counts only inside the body.
        detected = (name for name in label_names if getattr(scene, name).detected)
        labels.append(next(detected, None))
    assert labels.count(expected) >= 18
