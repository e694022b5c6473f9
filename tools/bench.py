"""Benchmarks endoserve against its baselines. Run it on an otherwise idle machine."""

from endoserve_tools.benchmarks.command import run_benchmarks
from endoserve_tools.script import run_script

if __name__ == "__main__":
    run_script(run_benchmarks)
