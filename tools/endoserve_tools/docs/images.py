"""Renders the images of the documentation from the synthetic frame."""

import io
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

from endoserve.errors import ConfigurationError
from endoserve.serialization.files import write_file
from endoserve_tools.docs.references import DOCS_DIRECTORY
from endoserve_tools.load.frames import encode_synthetic_jpeg

IMAGES_DIRECTORY = DOCS_DIRECTORY / "images"
FRAME_SIZE_WH = 960, 540
MAX_IMAGE_SIZE_WH = 720, 1000
WEBP_QUALITY = 80


def write_images() -> None:
    """Write the overlay and the report of the synthetic frame to docs/images. Requires Chromium."""
    if not (chromium_path := shutil.which("chromium")):
        raise ConfigurationError("the report's screenshot requires chromium on PATH")
    with tempfile.TemporaryDirectory() as directory_name, sync_playwright() as playwright:
        directory = Path(directory_name)
        (directory / "synthetic.jpg").write_bytes(encode_synthetic_jpeg(FRAME_SIZE_WH))
        arguments = "analyze", "synthetic.jpg", "--overlay", ".", "--report", "."
        subprocess.check_call([sys.executable, "-m", "endoserve", *arguments], cwd=directory)
        _write_webp("overlay", (directory / "synthetic.overlay.jpg").read_bytes())
        browser = playwright.chromium.launch(executable_path=chromium_path)
        page = browser.new_page(viewport={"width": 860, "height": 400})
        page.goto((directory / "synthetic.report.html").as_uri())
        _write_webp("report", page.screenshot(full_page=True))


def _write_webp(name: str, encoded_image: bytes) -> None:
    image, buffer = Image.open(io.BytesIO(encoded_image)), io.BytesIO()
    image.thumbnail(MAX_IMAGE_SIZE_WH, Image.Resampling.LANCZOS)
    image.save(buffer, "WEBP", quality=WEBP_QUALITY)
    write_file(IMAGES_DIRECTORY / f"{name}.webp", buffer.getvalue())
