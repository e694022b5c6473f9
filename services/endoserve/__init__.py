"""The serving package. It never imports torch."""

import os

ENVIRONMENT_PREFIX = "ENDOSERVE_"

# ONNX Runtime and OpenVINO send usage telemetry unless these are set before their first import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
