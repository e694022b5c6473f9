"""Usage: python own_model.py STORE. Creates a store with a toy bleeding model and a profile."""

import hashlib
import json
import sys
from pathlib import Path

import onnx

store = Path(sys.argv[1])
model_directory = store / "red-spots"
model_directory.mkdir(parents=True)

# 1. The graph: uint8 RGB input, per-pixel probability output. Export yours from your framework.
graph = """
<ir_version: 8, opset_import: ["" : 17]>
red_spots (uint8[batch, 128, 128, 3] rgb) => (float[batch, 128, 128] probability)
<float[3] weights = {0.1, -0.4, 0}, float bias = {-2}> {
    pixels = Cast<to = 1>(rgb)
    redness = MatMul(pixels, weights)
    logits = Add(redness, bias)
    probability = Sigmoid(logits)
}"""
onnx.save(onnx.parser.parse_model(graph), model_directory / "model.onnx")

# 2. The model card.
card = {
    "format_version": 1,
    "name": "red-spots",
    "version": 1,
    "role": "bleeding",
    "description": "Marks very red pixels.",
    "intended_use": "An example only.",
    "terms": "None.",
    "input": {"name": "rgb", "width": 128, "height": 128},
    "output": {"name": "probability", "kind": "map", "width": 128, "height": 128},
    "thresholds": {
        name: {"value": value, "chosen": "A guess."}
        for name, value in {"pixel": 0.5, "score": 0.5, "min_area": 0.004}.items()
    },
    "tested_modalities": [],
    "sha256": {
        "model.onnx": hashlib.sha256((model_directory / "model.onnx").read_bytes()).hexdigest()
    },
}
(model_directory / "card.json").write_text(json.dumps(card, indent=2))

# 3. A profile. It may list shipped models too.
(store / "profiles").mkdir()
(store / "profiles/own.json").write_text(json.dumps(["polyp-localizer-lite", "red-spots"]))
