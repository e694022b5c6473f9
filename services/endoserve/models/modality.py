"""The imaging modality. Imports only `typing`, so that the command line can load it cheaply."""

from typing import Literal

Modality = Literal["colonoscopy", "capsule"]
