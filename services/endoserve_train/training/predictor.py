"""Runs an exported model on single frames, exactly as a CPU server does."""

from endoserve.analysis.postprocessing.model_output import ModelOutput
from endoserve.analysis.preprocessing import build_view_input
from endoserve.backends.embedded import EmbeddedBackend
from endoserve.frames.frame import Frame
from endoserve.models.card import Role
from endoserve.models.store import Model


class Predictor:
    """A model on the embedded backend, without the pipeline's thresholds."""

    def __init__(self, model: Model) -> None:
        self.card, self._backend = model.card, EmbeddedBackend([model])

    def predict_frame(self, frame: Frame, role: Role | None = None) -> ModelOutput:
        """Returns the output of `role`, by default the model's own, for the field of view."""
        batch = build_view_input(self.card, frame)[None]
        outputs = self._backend.infer_outputs_sync(self.card, batch)
        card = self.card.select_roles([role or self.card.role])
        return ModelOutput(card, outputs[card.output.name][0])
