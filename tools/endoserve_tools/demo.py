"""The command behind tools/demo.py."""

import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from endoserve.serialization.files import write_file
from endoserve_tools.load.frames import encode_synthetic_jpeg
from endoserve_tools.processes import run_service

OUTPUT_DIRECTORY = Path("build/demo")
# The demo shows a result, not a latency: a busy machine must not make it fail.
MODEL_TIMEOUT_S = 120


def run_demo(
    frame: Annotated[
        Path | None, typer.Argument(help="The image to analyze. Default: a synthetic frame.")
    ] = None,
) -> None:
    """Start the service, send it a frame, print the findings and write the overlay."""
    if frame is None:
        frame = OUTPUT_DIRECTORY / "synthetic.jpg"
        write_file(frame, encode_synthetic_jpeg())
    with run_service("--model-timeout-s", MODEL_TIMEOUT_S) as service:
        address = service.grpc_address
        print(f"The service is at {address}. Sending {frame} to AnalyzeFrame.\n", flush=True)
        options = ["--server", address, "--overlay", str(OUTPUT_DIRECTORY), "--", str(frame)]
        exit_status = subprocess.call([sys.executable, "-m", "endoserve", "analyze", *options])
    if exit_status:
        raise typer.Exit(exit_status)
    print(f"\nThe overlay is in {OUTPUT_DIRECTORY}/.")
