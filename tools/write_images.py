"""Writes the images of docs/."""

from endoserve_tools.docs.images import write_images
from endoserve_tools.script import run_script

if __name__ == "__main__":
    run_script(write_images)
