"""Measures whether a service keeps up with live video, and for how many rooms."""

from endoserve_tools.load.command import run_load_test
from endoserve_tools.script import run_script

if __name__ == "__main__":
    run_script(run_load_test)
