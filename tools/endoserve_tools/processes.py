"""Starts real servers on free loopback ports, for the demo, the benchmarks and the tests."""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
# Long enough for a machine whose cores are all busy. A process that exits fails at once.
START_TIMEOUT_S = 240
POLL_INTERVAL_S = 0.05


@dataclass
class ServerProcess:
    """A child process, its combined stdout and stderr, and the addresses that it listens on."""

    process: subprocess.Popen[bytes]
    log_path: Path
    grpc_address: str = ""
    http_url: str = ""
    management_url: str = ""  # TorchServe only

    @property
    def log(self) -> str:
        """Everything that the process has written so far."""
        return self.log_path.read_text(errors="replace")

    def wait_for_log(self, pattern: str) -> re.Match[str]:
        """Waits until the log matches `pattern`. Raises RuntimeError if the process exits first."""

        def search_log() -> re.Match[str] | None:
            # Poll first: a process may log the match and exit between the two checks.
            exit_status = self.process.poll()
            if not (match := re.search(pattern, self.log)) and exit_status is not None:
                raise RuntimeError(
                    f"process exited with status {exit_status} before logging {pattern!r}:\n"
                    f"{self.log[-3000:]}"
                )
            return match

        try:
            return wait_until(search_log, START_TIMEOUT_S)
        except TimeoutError as error:
            error.add_note(f"expected {pattern!r} in the log, which ends:\n{self.log[-3000:]}")
            raise

    def read_addresses(self) -> None:
        """Sets `grpc_address` and `http_url` from the start-up log of `endoserve serve`."""
        match = self.wait_for_log(r'gRPC on (\S+), HTTP on ([^\s"]+)["\n]')
        self.grpc_address, self.http_url = match.groups()

    def wait_until_ready(self) -> None:
        """Waits until `endoserve serve` logs that its models are ready."""
        self.wait_for_log(r'INFO ready|"ready"')

    def signal_process_group(self, signal_number: int) -> None:
        """Signals the process and its children, such as Triton's Python stubs."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal_number)


def wait_until[T](condition: Callable[[], T | None], timeout_s: float = 120) -> T:
    """Polls `condition` and returns its first truthy result."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"condition is still {value!r} after timeout_s={timeout_s}")
        time.sleep(POLL_INTERVAL_S)
    return value


def find_free_port() -> int:
    """Returns a loopback TCP port that is unused at the time of the call."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def run_process(
    command: Sequence[object], env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> Iterator[ServerProcess]:
    """Runs `command` in its own process group, and kills the group on exit.

    `env` is added to the current environment.
    """
    with tempfile.NamedTemporaryFile(prefix="endoserve-", suffix=".log") as log_file:
        process = subprocess.Popen(
            [str(argument) for argument in command],
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            env={**os.environ, **(env or {})},
            cwd=cwd,
            start_new_session=True,
        )
        server = ServerProcess(process, Path(log_file.name))
        try:
            yield server
        finally:
            server.signal_process_group(signal.SIGKILL)
            process.wait()


@contextmanager
def run_service(
    *options: object,
    env: Mapping[str, str] | None = None,
    wait_for_ready: bool = True,
    main_module: str = "endoserve",
) -> Iterator[ServerProcess]:
    """Runs `endoserve serve` with `options` on free ports, through `main_module`."""
    command = [sys.executable, "-m", main_module, "serve", "--port", 0, "--http-port", 0]
    with run_process([*command, *options], env) as server:
        server.read_addresses()
        if wait_for_ready:
            server.wait_until_ready()
        yield server


@contextmanager
def run_triton(*options: object, port: int | None = None) -> Iterator[ServerProcess]:
    """Runs the local Triton with `options`. Its `http_url` is the metrics endpoint."""
    port, metrics_port = port or find_free_port(), find_free_port()
    # A killed Triton leaks its shared memory regions; the prefix identifies them for cleanup.
    region_prefix = f"endoserve-{os.getpid()}-{metrics_port}-"
    command = [REPOSITORY_ROOT / "deploy/local-triton/run.sh", *options]
    command += ["--grpc-port", port, "--metrics-port", metrics_port]
    command += ["--backend-config", f"python,shm-region-prefix-name={region_prefix}"]
    try:
        with run_process(command) as server:
            server.wait_for_log("Started Metrics Service")
            wait_until(lambda: _is_listening(metrics_port))  # Triton logs before it binds.
            server.grpc_address = f"127.0.0.1:{port}"
            server.http_url = f"http://127.0.0.1:{metrics_port}"
            yield server
    finally:
        for region in Path("/dev/shm").glob(f"{region_prefix}*"):
            region.unlink(missing_ok=True)


@contextmanager
def run_torchserve(
    archives: list[Path], key_directory: Path | None = None, key_lifetime_min: float = 60
) -> Iterator[ServerProcess]:
    """Runs TorchServe on model `archives` from one directory. `http_url` is the inference API.

    With `key_directory`, token authentication is on, and TorchServe writes key_file.json there.
    """
    apis = ("inference", "management", "metrics")
    addresses = {f"{api}_address": f"http://127.0.0.1:{find_free_port()}" for api in apis}
    properties = {
        **addresses,
        **{f"grpc_{api}_port": find_free_port() for api in apis[:2]},
        "default_workers_per_model": 1,
        "disable_system_metrics": "true",
        "token_expiration_min": key_lifetime_min,
    }
    with tempfile.TemporaryDirectory() as directory:
        config_path = Path(directory, "config.properties")
        config_path.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
        command = [Path(sys.executable).with_name("torchserve"), "--start", "--foreground", "--ncs"]
        command += [
            "--ts-config",
            config_path,
            *([] if key_directory else ["--disable-token-auth"]),
        ]
        command += [
            "--model-store",
            archives[0].parent.absolute(),
            "--models",
            *(a.name for a in archives),
        ]
        env = dict.fromkeys(("TEMP", "TMPDIR", "LOG_LOCATION", "METRICS_LOCATION"), directory)
        with run_process(command, env | {"OMP_WAIT_POLICY": "passive"}, key_directory) as server:
            server.wait_for_log(f"(?s)(-> WORKER_MODEL_LOADED.*){{{len(archives)}}}")
            server.http_url = addresses["inference_address"]
            server.management_url = addresses["management_address"]
            yield server
