import subprocess
import sys

from tests.support.paths import REPOSITORY_ROOT


def test_demo_prints_findings_and_writes_overlay(tmp_path):
    command = [sys.executable, REPOSITORY_ROOT / "tools/demo.py"]
    assert "1 polyp" in subprocess.check_output(command, text=True, cwd=tmp_path)
    assert (tmp_path / "build/demo/synthetic.overlay.jpg").stat().st_size > 10_000
