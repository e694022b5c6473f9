"""The handler in each model archive. It runs inside TorchServe, so it cannot import endoserve."""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch


class Handler:
    """Runs a TorchScript model on request bodies in NumPy's .npz format."""

    def initialize(self, context: Any) -> None:
        gpu = context.system_properties.get("gpu_id")
        self._device = "cpu" if gpu is None else f"cuda:{gpu}"
        directory = Path(context.system_properties["model_dir"])
        self._output_names = json.loads((directory / "outputs.json").read_text())
        network = torch.jit.load(directory / "model.pt", self._device)  # type: ignore[no-untyped-call]
        self._network = torch.jit.freeze(network.eval())

    def handle(self, requests: list[dict[str, bytes]], context: Any) -> list[bytes]:
        return [self._run_network(request.get("body") or request["data"]) for request in requests]

    def _run_network(self, body: bytes) -> bytes:
        (batch,) = map(torch.from_numpy, np.load(io.BytesIO(body)).values())
        with torch.inference_mode():
            outputs = self._network(batch.to(self._device))
        tensors = outputs if isinstance(outputs, tuple) else (outputs,)
        arrays = (tensor.cpu().numpy() for tensor in tensors)
        buffer = io.BytesIO()
        np.savez(buffer, **dict(zip(self._output_names, arrays, strict=True)))
        return buffer.getvalue()
