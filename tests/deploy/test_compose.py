import subprocess
from pathlib import Path

import yaml

from tests.support.paths import REPOSITORY_ROOT


def test_compose_file_is_valid_and_publishes_only_on_loopback(find_program):
    command = [find_program("docker-compose"), "-f", REPOSITORY_ROOT / "deploy/compose.yaml"]
    services = yaml.safe_load(subprocess.check_output([*command, "config"]))["services"]
    dockerfile = (REPOSITORY_ROOT / "deploy/Dockerfile").read_text()
    for service in services.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        bind_mounts = [volume for volume in service.get("volumes", ()) if volume["type"] == "bind"]
        assert all(Path(volume["source"]).is_file() for volume in bind_mounts)
        assert "build" not in service or f" AS {service['build']['target']}\n" in dockerfile


def test_orchestrator_image_installs_libsrt_before_it_drops_root():
    stage = (REPOSITORY_ROOT / "deploy/Dockerfile").read_text().partition(" AS orchestrator\n")[2]
    assert "--no-install-recommends libsrt1.5-gnutls" in stage.partition("\nUSER ")[0]
