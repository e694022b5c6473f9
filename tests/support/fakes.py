"""A scripted backend, for outputs and failures that the real models cannot be made to produce."""

import asyncio
from typing import get_args

import numpy as np

from endoserve.analysis.pipeline import Pipeline
from endoserve.models.card import ModelCard, OutputSpec, SceneLabel
from endoserve.models.store import load_profile

LOCALIZER_MAP_SIZE = load_profile("realtime")[0].card.output.width
BLEEDING_MAP_SIZE = 96
SCENE_LABELS = get_args(SceneLabel)


class ScriptedBackend:
    """Returns the output given for each role, after `delay_s`. The default output is all zeros.

    An output is an array or scalar, a function that returns one, an exception to raise, or "hang"
    to block until cancelled. A scalar or 2D array is broadcast to the card's output shape. The
    scene's output may also be a dict of probabilities by label. A model with several roles is
    recorded once, under its own role.
    """

    def __init__(self, **outputs):
        self.outputs, self.started_roles, self.cancelled_roles = outputs, [], []

    async def infer(self, card, inputs, deadline):
        self.started_roles.append(card.role)
        outputs = [self.outputs.get(role, 0.0) for role in card.roles]
        for output in outputs:
            if isinstance(output, Exception):
                raise output
            if isinstance(output, str):
                try:
                    await asyncio.Event().wait()
                finally:
                    self.cancelled_roles.append(card.role)
        await asyncio.sleep(self.outputs.get("delay_s", 0))
        batch_size = len(inputs[card.input.name])
        return {
            spec.name: self._build_tensor(spec, output, batch_size)
            for spec, output in zip(card.outputs, outputs, strict=True)
        }

    @staticmethod
    def _build_tensor(spec, output, batch_size):
        if callable(output):
            output = output()
        if isinstance(output, dict):
            output = [[output.get(label, 0.0) for label in spec.labels]]
        if np.ndim(output) in (0, 2):
            return np.broadcast_to(np.float32(output), (batch_size, *spec.item_shape))
        return output

    def is_ready(self):
        return True

    async def close(self):
        pass


def build_scripted_pipeline(roles=("localizer", "pathology", "bleeding"), **outputs):
    """Builds a pipeline with the cards of `load_scripted_cards(roles)`, on a ScriptedBackend."""
    return Pipeline(load_scripted_cards(roles), ScriptedBackend(**outputs))


def load_scripted_cards(roles):
    """Returns a `realtime` card for each of `roles`, except that the scene is a role of the
    localizer's, from `add_extra_roles`. The pathology card supports `NON_ADENOMA`, and the
    bleeding card is validated only for capsule frames."""
    cards = {
        role: model.card.select_roles([role])
        for model in load_profile("realtime")
        for role in model.roles
    }
    cards["localizer"] = add_extra_roles(cards["localizer"], "scene")
    cards["pathology"] = cards["pathology"].model_copy(update={"npv_lower_bound": 0.95})
    cards["bleeding"] = cards["bleeding"].model_copy(update={"tested_modalities": ["capsule"]})
    return [
        card.select_roles(selected_roles)
        for card in (cards["localizer"], cards["pathology"], cards["bleeding"])
        if (selected_roles := set(card.roles) & set(roles))
    ]


def add_extra_roles(card, *roles, scene_labels=SCENE_LABELS):
    """Returns `card` with exactly the extra `roles`, validated on both modalities.

    `outside_body_certain` is 0.99, `min_area` is 0.001, and every other threshold is 0.5.
    """
    outputs = {
        "scene": OutputSpec(name="scene", kind="labels", labels=scene_labels),
        "bleeding": OutputSpec(
            name="blood", kind="map", width=BLEEDING_MAP_SIZE, height=BLEEDING_MAP_SIZE
        ),
    }
    values = {"outside_body_certain": 0.99, "min_area": 0.001}
    extra_roles = {
        role: {
            "output": outputs[role],
            "thresholds": {
                name: {"value": values.get(name, 0.5), "chosen": "Fixed for tests."}
                for name in outputs[role].threshold_names
            },
            "tested_modalities": ["colonoscopy", "capsule"],
        }
        for role in roles
    }
    return ModelCard.model_validate(dict(card) | {"extra_roles": extra_roles})


def make_blob_map(*centers_xy, size=LOCALIZER_MAP_SIZE, radius=0.05):
    """Makes a probability map with a disk of ones at each center, in fractions of the view."""
    y, x = (np.mgrid[:size, :size] + 0.5) / size
    disks = [np.hypot(x - center_x, y - center_y) < radius for center_x, center_y in centers_xy]
    return np.any([np.zeros_like(x, bool), *disks], axis=0).astype(np.float32)
