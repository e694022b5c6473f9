"""Starts the service, sends it a frame, prints the findings and writes the overlay."""

from endoserve_tools.demo import run_demo
from endoserve_tools.script import run_script

if __name__ == "__main__":
    run_script(run_demo)
