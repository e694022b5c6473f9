"""Tiny multitask localizers: trained, distilled, fine-tuned, and packaged from weights."""

import copy
import json

import cv2
import numpy as np
import pytest

pytest.importorskip("torch", reason="requires the train extra: make install-train")

import torch
from safetensors.torch import load_file, save_file

from endoserve.datasets.manifest import read_manifest
from endoserve.errors import ConfigurationError
from endoserve.models.card import WEIGHTS_FILENAME
from endoserve.models.store import load_model
from endoserve_train.architectures.config import ModelConfig
from endoserve_train.architectures.student import StudentLocalizer
from endoserve_train.architectures.weights import load_network
from endoserve_train.data.synthetic_scenes import render_screen
from endoserve_train.data.views import wrap_image
from endoserve_train.recipes.localizer import get_training_size
from endoserve_train.training import heads, scene_thresholds
from tests.support.calls import run_train_command
from tests.support.exports import assert_exports_agree, run_eager_network
from tests.support.paths import REPOSITORY_ROOT

# The first test to run also trains two models, however busy the machine is.
pytestmark = pytest.mark.timeout(3600)
RELEASE = REPOSITORY_ROOT / "tests/fixtures/release_0_4_0"
STUDENT = "--backbone=mobilenetv2_035", "--no-pretrained", "--side=64", "--batch-size=8"
TEACHER = "--system=teacher", "--backbone=test_vit", "--no-pretrained", "--side=112"


def train_localizer(labels, directory, *options):
    exports = directory.parent / ".exports"
    run_train_command("fit", "localizer", *labels, directory, *options, "--exports", exports)
    return load_model(directory, exports)


@pytest.fixture(scope="module")
def box_labels(manifest):
    """The manifest's polyps as boxes, and its other frames labeled as a whole in a second file."""
    boxes = ["set,image,label,group,split,x_min,y_min,x_max,y_max"]
    frames = ["set,image,modality,group,split,polyp,blood"]
    for line in manifest.read_text().splitlines()[1:]:
        set_name, image, mask, modality, label, group, split = line.split(",")
        if "neoplastic" in label:
            x, y, width, height = cv2.boundingRect(cv2.imread(str(manifest.parent / mask), 0))
            boxes.append(f"polyps,{image},polyp,{group},{split},{x},{y},{x + width},{y + height}")
        else:
            blood = "present" if label == "bleeding" else "none"
            frames.append(f"{set_name},{image},{modality},{group},{split},none,{blood}")
    paths = manifest.with_name("boxes.csv"), manifest.with_name("frames.csv")
    for path, lines in zip(paths, (boxes, frames), strict=True):
        path.write_text("\n".join(lines))
    return paths


@pytest.fixture(scope="module")
def student(box_labels, tmp_path_factory):
    options = *STUDENT, "--epochs=110", "--terms=Research only."
    return train_localizer(box_labels, tmp_path_factory.mktemp("store") / "student", *options)


@pytest.fixture(scope="module")
def teacher(manifest, tmp_path_factory):
    options = *TEACHER, "--batch-size=4", "--epochs=30", "--bleeding"
    terms = "--credit=Their frames", "--terms=No commercial use."
    directory = tmp_path_factory.mktemp("store") / "teacher"
    with pytest.MonkeyPatch.context() as patch:  # the tiny val split has four capsule frames
        patch.setattr(scene_thresholds, "MIN_POSITIVE_COUNT", 4)
        patch.setattr(scene_thresholds, "MAX_TEST_FALSE_POSITIVE_RATE", 0.5)
        patch.setitem(scene_thresholds.REQUIREMENTS, "capsule", (0, 0.5))
        return train_localizer([manifest], directory, *options, *terms)


@pytest.fixture(scope="module")
def scene_pyramid(manifest, tmp_path_factory):
    options = "--epochs=2", "--bleeding", "--start-from", RELEASE / "store/lite-localizer"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(heads, "VIEWS_PER_FRAME", 24)
        return train_localizer([manifest], tmp_path_factory.mktemp("store") / "pyramid", *options)


def test_student_learns_from_boxes_and_whole_frame_labels(student):
    assert student.card.figures["test/polyps/f1"] == 1
    assert student.card.tested_modalities == ["colonoscopy"]
    assert student.card.roles == ("localizer",)  # val has too few frames to support a scene label


def test_teacher_learns_three_roles_and_its_exports_agree(teacher, call_cli, manifest):
    card, store = teacher.card, teacher.directory.parent
    assert card.figures["test/polyps/dice"] > 0.5 and card.tested_modalities == ["colonoscopy"]
    assert card.figures["test/blood/bleeding_frame_mcc"] == 1
    assert card.extra_roles["bleeding"].tested_modalities == ["capsule"]
    assert "test/scene/capsule_recall" in card.figures
    run_train_command("export", "--model-store", store, "--exports", teacher.exports_directory)
    assert_exports_agree(teacher)

    (store / "profiles").mkdir()
    (store / "profiles/custom.json").write_text(json.dumps(["teacher"]))
    options = "--model-store", store, "--profile=custom", "--exports", teacher.exports_directory
    output = call_cli("analyze", manifest.with_name("test-0-neoplastic.png"), "--json", *options)
    findings = json.loads(output.out)
    assert len(findings["polyps"]) == 1 and "capsule" in findings["scene"]


def test_distillation_is_reproducible_and_inherits_terms(manifest, student, teacher, tmp_path):
    parents = "--start-from", student.directory, "--teacher", teacher.directory
    card, repeated = (
        train_localizer([manifest], tmp_path / name, "--epochs=24", *parents).card
        for name in ("first", "second")
    )
    assert card.figures["test/polyps/recall"] == 1
    assert card.sha256 == repeated.sha256 != student.card.sha256
    assert card.training["started_from"] == student.card.served_name
    assert card.training["teacher"] == teacher.card.served_name
    assert "Research only." in card.terms and "No commercial use." in card.terms
    assert "teacher version 1: Their frames" in card.data
    assert sum(line.startswith("polyps, train: ") for line in card.data) == 1


def test_localizer_of_release_0_4_0_gains_scene_and_blood_heads(manifest, scene_pyramid):
    card = scene_pyramid.card
    assert card.training["architecture"] == "scene-pyramid"
    assert card.figures["test/polyps/dice"] > 0.4
    assert card.figures["test/blood/bleeding_frame_mcc"] == 1
    assert card.extra_roles["bleeding"].tested_modalities == ["capsule"]
    screen = render_screen(np.random.default_rng(1))
    frame = next(row for row in read_manifest(manifest) if row.split == "test").read_frame()
    batch = np.stack([view.get_view(card.input.size_wh) for view in (wrap_image(screen), frame)])
    scene = load_network(scene_pyramid).compute_role_logits(torch.from_numpy(batch))["scene"]
    assert scene[0, 0] > 0 > scene[1, 0]  # the logit of outside_body


def test_scene_pyramid_can_be_the_teacher(manifest, student, scene_pyramid, tmp_path):
    parents = "--start-from", student.directory, "--teacher", scene_pyramid.directory
    card = train_localizer([manifest], tmp_path / "model", "--epochs=24", *parents).card
    assert card.figures["test/polyps/recall"] == 1
    assert card.training["teacher"] == scene_pyramid.card.served_name


def test_frozen_stem_keeps_its_weights_and_statistics():
    network = StudentLocalizer("mobilenetv2_035", pretrained=False)
    network.freeze_stem()
    before = copy.deepcopy(network.state_dict())
    network.train()(255 * torch.rand(2, 64, 64, 3)).sum().backward()
    torch.optim.SGD(network.parameters(), lr=0.1).step()
    changed = {
        name for name, value in network.state_dict().items() if not before[name].equal(value)
    }
    assert not any(name.startswith(("conv_stem", "bn1", "blocks.0.")) for name in changed)
    assert {"blocks.1.0.conv_pw.weight", "blocks.1.0.bn1.running_mean"} <= changed


@pytest.mark.parametrize(
    ("architecture", "input_size", "expected_sizes"),
    [
        ("student", 352, [224, 288, 352]),
        ("student", 64, [64, 64, 64]),
        ("scene-pyramid", 320, [320, 320, 320]),
    ],
)
def test_training_ends_at_the_served_size(architecture, input_size, expected_sizes):
    config = ModelConfig("localizer", input_size, architecture=architecture)
    assert [get_training_size(config, progress) for progress in (0, 0.5, 0.999)] == expected_sizes


def test_packaged_weights_that_find_nothing_are_not_validated(manifest, student, tmp_path):
    weights = load_file(student.directory / WEIGHTS_FILENAME)
    weights["fine_head.bias"] -= 100
    save_file(weights, path := tmp_path / "blind.safetensors")
    card = train_localizer([manifest], tmp_path / "model", *STUDENT, "--weights", path).card
    assert card.figures["test/polyps/recall"] == 0 and card.tested_modalities == []


def test_flips_make_the_served_map_equivariant(manifest, student, tmp_path):
    weights = student.directory / WEIGHTS_FILENAME
    options = "--start-from", student.directory, "--weights", weights, "--flips"
    model = train_localizer([manifest], tmp_path / "model", *options)
    assert model.card.figures["test/polyps/recall"] == 1
    run_train_command("export", "--model-store", tmp_path, "--exports", model.exports_directory)
    assert_exports_agree(model)
    row = next(row for row in read_manifest(manifest) if row.polyp == "present")
    rgb = row.read_frame().get_view(model.card.input.size_wh)
    batch = np.stack([rgb, rgb[::-1], rgb[:, ::-1]])
    upright, vertical, horizontal = run_eager_network(model, batch)[model.card.output.name]
    assert upright.max() > 0.5
    np.testing.assert_allclose(vertical[::-1], upright, atol=1e-4)
    np.testing.assert_allclose(horizontal[:, ::-1], upright, atol=1e-4)


def test_weights_of_another_network_are_rejected(manifest, teacher, tmp_path):
    weights = teacher.directory / WEIGHTS_FILENAME
    with pytest.raises(ConfigurationError, match="has no tensor 'conv_stem"):
        train_localizer([manifest], tmp_path / "model", *STUDENT, "--weights", weights)


@pytest.mark.parametrize(
    ("role", "options", "parent", "message"),
    [
        ("bleeding", ["--teacher"], "store/lite-localizer", "applies only to a lite localizer"),
        ("localizer", ["--teacher"], "store/lite-localizer", "0.5.0 or later"),
        ("localizer", ["--start-from"], "pretrained/polyp-localizer-dinov2", "no longer trained"),
        ("detector", ["--start-from"], "store/lite-localizer", "expected a detector"),
        ("localizer", ["--backbone=vgg11", "--start-from"], "store/lite-localizer", "--backbone"),
    ],
)
def test_incompatible_parent_is_rejected(manifest, tmp_path, role, options, parent, message):
    with pytest.raises(ConfigurationError, match=message):
        run_train_command("fit", role, manifest, tmp_path / "model", *options, RELEASE / parent)
