"""Writes the generated reference pages of docs/."""

from endoserve_tools.docs.references import write_reference_pages
from endoserve_tools.script import run_script

if __name__ == "__main__":
    run_script(write_reference_pages)
