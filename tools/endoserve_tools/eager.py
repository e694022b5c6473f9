"""The eager PyTorch baseline: the papers' networks with no export, quantization or fixed shapes."""

from typing import Any

import numpy as np
import torch

from endoserve.arrays import Array, Tensors
from endoserve.backends.embedded import EmbeddedBackend
from endoserve.models.card import ModelCard
from endoserve.models.store import Model
from endoserve_train.architectures.weights import load_network

PAPER_PROPOSAL_COUNT = 300
PAPER_ROTATION_COUNT = 4


def build_detection_rows(card: ModelCard, detections: dict[str, torch.Tensor]) -> Array:
    """Converts torchvision's result for one image to served rows, without padding.

    A row holds the box as fractions of the input size, the score, and any flattened mask.
    """
    boxes = detections["boxes"] / torch.tensor(card.input.size_wh * 2)
    columns = [boxes, detections["scores"][:, None]]
    if card.output.has_masks:
        columns.append(detections["masks"].flatten(1))
    return torch.cat(columns, 1).numpy()


class EagerBackend:
    """Runs `reference` in float, with torchvision's R-CNN code and the papers' settings."""

    def __init__(self, models: list[Model]) -> None:
        # The scene check is no part of the papers' systems, so it runs as it is served.
        scene_models = [model for model in models if model.active_card.role == "scene"]
        self._scene_backend = EmbeddedBackend(scene_models) if scene_models else None
        self._networks: dict[str, Any] = {
            model.card.role: load_network(model) for model in models if model not in scene_models
        }
        for role in ("localizer", "detector"):
            self._networks[role].set_proposal_count(PAPER_PROPOSAL_COUNT)
        self._networks["pathology"].rotation_count = PAPER_ROTATION_COUNT

    async def infer(self, card: ModelCard, inputs: Tensors, deadline: float) -> Tensors:
        """Runs the card's network on the event loop's thread, ignoring `deadline`."""
        if self._scene_backend and card.role == "scene":
            return await self._scene_backend.infer(card, inputs, deadline)
        with torch.inference_mode():
            output = self._networks[card.role](torch.from_numpy(inputs[card.input.name]))
        if card.output.kind != "instances":
            probabilities = output.sigmoid() if card.role == "pathology" else output
            return {card.output.name: probabilities.numpy()}
        (detections,), _ = output
        rows = build_detection_rows(card, detections)
        padded_rows = np.zeros((1, *card.output.item_shape), np.float32)
        padded_rows[0, : len(rows)] = rows
        return {card.output.name: padded_rows}

    def is_ready(self) -> bool:
        """Returns True: the constructor loads every network."""
        return True

    async def close(self) -> None:
        """Closes the scene model's backend."""
        if self._scene_backend:
            await self._scene_backend.close()
