import os
import subprocess
import sys
import zipfile
from importlib.resources import files

import pytest
from grpc_tools import protoc

from tests.support.paths import REPOSITORY_ROOT
from tests.support.samples import encode_image

UV_PATH = REPOSITORY_ROOT / ".tools/uv/bin/uv"


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """Builds the wheel, and returns the directory into which it is unpacked."""
    build_directory = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", build_directory],
        cwd=REPOSITORY_ROOT,
        check=True,
    )
    with zipfile.ZipFile(next(build_directory.glob("*.whl"))) as wheel:
        wheel.extractall(build_directory / "site")
    return build_directory / "site"


def analyze_sample_frame(command, working_directory, **subprocess_options):
    (working_directory / "frame.jpg").write_bytes(encode_image())
    return subprocess.check_output(
        [*command, "analyze", "frame.jpg", "--report", "."],
        cwd=working_directory,
        text=True,
        **subprocess_options,
    )


def test_wheel_contains_viewer_and_no_float_weights(site_directory):
    assert (site_directory / "endoserve/viewer/static/index.html").exists()
    assert not list(site_directory.rglob("*.safetensors"))


def test_wheel_contains_compilable_proto_files(site_directory, tmp_path):
    source_directory = REPOSITORY_ROOT / "protos"
    names = [str(path.relative_to(source_directory)) for path in source_directory.rglob("*.proto")]
    assert "endoserve/v1/frame_analysis.proto" in names
    for name in names:
        assert (site_directory / name).read_bytes() == (source_directory / name).read_bytes()
    well_known_types = files("grpc_tools") / "_proto"
    arguments = [f"-I{site_directory}", f"-I{well_known_types}", f"--python_out={tmp_path}"]
    assert protoc.main(["protoc", *arguments, *names]) == 0


def test_wheel_finds_polyp_without_torch(site_directory, tmp_path):
    script = (
        "import sys; sys.modules['torch'] = None; from endoserve.models import store; "
        "assert 'site' in store.SHIPPED_STORE.parts; from endoserve.cli.main import main; main()"
    )
    environment = os.environ | {"PYTHONPATH": str(site_directory)}
    output = analyze_sample_frame([sys.executable, "-c", script], tmp_path, env=environment)
    assert "1 polyp" in output


@pytest.mark.full
def test_install_from_git_url_finds_polyp_without_torch(tmp_path):
    venv_directory = tmp_path / "venv"
    subprocess.run([UV_PATH, "venv", "--python", sys.executable, venv_directory], check=True)
    subprocess.run(
        [UV_PATH, "pip", "install", "--python", venv_directory, f"git+file://{REPOSITORY_ROOT}"],
        check=True,
    )
    assert not list(venv_directory.glob("lib/*/site-packages/torch"))
    assert "1 polyp" in analyze_sample_frame([venv_directory / "bin/endoserve"], tmp_path)
