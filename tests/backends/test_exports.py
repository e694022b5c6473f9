"""The shipped models' exports, in the runtimes and servers that they are built for."""

import os
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2

from endoserve.backends.embedded import EmbeddedBackend
from endoserve.frames.frame import Frame
from endoserve.models.store import load_profile
from endoserve_tools.processes import run_service, run_torchserve, run_triton
from tests.support.agreement import assert_findings_agree, assert_findings_agree_across_precisions
from tests.support.calls import analyze_frame, parse_printed_findings
from tests.support.exports import (
    analyze_in_float32,
    assert_exports_agree,
    assert_int8_output_agrees,
    run_eager_network,
)
from tests.support.samples import build_request, encode_image, render_clean_screen, render_screen

ROLES = [model.card.role for model in load_profile("realtime")]
POLYP_BOX_XYXY = np.array([645, 148, 815, 284])


@pytest.fixture(scope="module")
def models(exports_directory):
    return {model.card.role: model for model in load_profile("realtime", None, exports_directory)}


@pytest.fixture(scope="module")
def float32_findings(models):
    findings = analyze_in_float32(list(models.values()), build_request())
    assert findings.polyps[0].HasField("pathology") and findings.bleeding.detected
    return findings


def build_input_batch(card):
    screens = render_screen(), render_clean_screen(), render_screen() // 2
    frames = [Frame(rgb, 960, 540) for rgb in screens]
    if card.role != "pathology":
        return np.stack([frame.get_view(card.input.size_wh) for frame in frames])
    regions = (frames[0].compute_square_region(POLYP_BOX_XYXY, m) for m in (1.1, 1.25, 1.4))
    return np.stack([frames[0].crop_region(region, card.input.size_wh) for region in regions])


@pytest.mark.parametrize("role", ROLES)
def test_float_exports_match_eager_network(models, role):
    assert_exports_agree(models[role])


@pytest.mark.parametrize("role", ROLES)
def test_int8_graph_matches_eager_network(models, role):
    model = models[role]
    batch = build_input_batch(model.card)
    expected = run_eager_network(model, batch)
    actual = EmbeddedBackend([model]).infer_outputs_sync(model.card, batch)
    for name, expected_output in expected.items():
        assert_int8_output_agrees(expected_output, actual[name])
    main_output = expected[model.card.output.name]
    with pytest.raises(AssertionError):
        assert_int8_output_agrees(main_output, np.zeros_like(main_output))


def test_int8_findings_match_float32(service, float32_findings):
    int8_findings = analyze_frame(service, build_request())
    assert_findings_agree_across_precisions(float32_findings, int8_findings)


def test_gpu_repository_serves_on_cpu_after_changing_instance_kind(
    call_cli, exports_directory, float32_findings, triton_repository, tmp_path
):
    call_cli("models", "repository", tmp_path, "--precision=fp16", "--exports", exports_directory)
    for path in tmp_path.glob("*/config.pbtxt"):
        config = text_format.Parse(path.read_text(), model_config_pb2.ModelConfig())
        instance_group = config.instance_group[0]
        assert instance_group.kind == instance_group.KIND_GPU
        instance_group.kind, instance_group.count = instance_group.KIND_CPU, 1
        path.write_text(text_format.MessageToString(config))
    with (
        run_triton("--model-repository", tmp_path) as triton,
        run_service("--backend=triton", "--backend-address", triton.grpc_address) as server,
    ):
        float16_findings = analyze_frame(server, build_request())
    assert_findings_agree_across_precisions(float32_findings, float16_findings)


def test_torchserve_findings_match_float32(find_program, exports_directory, float32_findings):
    find_program("java")
    pytest.importorskip("ts", reason="requires the torchserve extra")
    with run_torchserve(sorted(exports_directory.glob("torchserve/*"))) as torchserve:
        address = torchserve.http_url.removeprefix("http://")
        with run_service("--backend=torchserve", "--backend-address", address) as server:
            assert_findings_agree(float32_findings, analyze_frame(server, build_request()))


def test_new_version_of_same_weights_rebuilds_archive(models):
    from endoserve_train.export.artifacts import write_exports
    from endoserve_train.export.torchserve_archive import MANIFEST_PATH

    original = models[ROLES[-1]]
    for version in (original.card.version + 1, original.card.version):
        model = replace(original, card=original.card.model_copy(update={"version": version}))
        write_exports(model)
        manifest = zipfile.Path(model.archive_path, MANIFEST_PATH).read_text()
        assert f'"modelVersion": "{version}"' in manifest


def test_missing_export_error_names_build_command(call_cli, tmp_path):
    arguments = "models", "repository", tmp_path, "--precision=fp16", "--exports", tmp_path
    assert "make models" in call_cli(*arguments, expected_status=1).err


def test_avx2_only_cpu_gives_same_findings(run_cli, tmp_path):
    (tmp_path / "frame.jpg").write_bytes(encode_image())
    avx2_only = {"ONEDNN_MAX_CPU_ISA": "AVX2", "OV_CPU_MAX_ISA": "AVX2"}
    (expected,), (actual,) = (
        parse_printed_findings(run_cli("analyze", "--json", tmp_path, env=os.environ | variables))
        for variables in ({}, avx2_only)
    )
    assert expected.polyps
    assert_findings_agree_across_precisions(expected, actual)
