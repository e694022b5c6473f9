"""A backend on ONNX Runtime, for the baseline server and the GPU benchmark."""

import asyncio

import numpy as np

from endoserve.arrays import Array, Tensors
from endoserve.errors import ConfigurationError
from endoserve.models.card import ModelCard
from endoserve.models.store import Model

CPU_PROVIDER, CUDA_PROVIDER = "CPUExecutionProvider", "CUDAExecutionProvider"


class OnnxRuntimeBackend:
    """Runs each model's export called `filename` on one execution provider."""

    def __init__(self, models: list[Model], filename: str, provider: str = CPU_PROVIDER) -> None:
        import onnxruntime

        if provider not in (available := onnxruntime.get_available_providers()):
            raise ConfigurationError(
                f"ONNX Runtime has no {provider}, only {', '.join(available)}: "
                "replace the onnxruntime package with onnxruntime-gpu"
            )
        if provider == CUDA_PROVIDER:
            onnxruntime.preload_dlls()  # Finds CUDA and cuDNN in NVIDIA's Python packages.
        options = onnxruntime.SessionOptions()
        # The sessions' spinning threads would contend for the cores, and bias the results.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._sessions = {}
        for model in models:
            path = model.get_export_path(filename)
            session = onnxruntime.InferenceSession(path, options, [provider])
            # ONNX Runtime falls back to the CPU with only a warning, when loading and running.
            if provider not in session.get_providers():
                raise ConfigurationError(f"{provider} failed to load {path}; see the log above")
            session.disable_fallback()
            self._sessions[model.card.name] = session

    def infer_sync(self, card: ModelCard, batch: Array) -> Tensors:
        """Runs one item at a time: the CUDA provider plans again whenever a shape changes."""
        session = self._sessions[card.name]
        results = [session.run(None, {card.input.name: item[None]}) for item in batch]
        return {
            output.name: np.concatenate([result[index] for result in results])
            for index, output in enumerate(session.get_outputs())
        }

    async def infer(self, card: ModelCard, inputs: Tensors, deadline: float) -> Tensors:
        """Runs `infer_sync` on a worker thread, ignoring `deadline`."""
        return await asyncio.to_thread(self.infer_sync, card, inputs[card.input.name])

    def is_ready(self) -> bool:
        """Returns True: the constructor loads every model."""
        return True

    async def close(self) -> None:
        """Does nothing: the sessions are freed with this object."""
