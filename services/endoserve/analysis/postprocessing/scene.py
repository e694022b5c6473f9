"""Builds the Scene message from a scene model's label probabilities."""

from endoserve.analysis.postprocessing.model_output import ModelOutput
from endoserve.v1 import findings_pb2 as pb


def build_scene(output: ModelOutput) -> pb.Scene:
    """Builds the scene, with only the labels that the card declares."""
    card, probabilities = output
    return pb.Scene(
        **{
            label: pb.SceneLabel(
                probability=probability, detected=probability >= card.get_threshold(label)
            )
            for label, probability in zip(card.output.labels, probabilities.tolist(), strict=True)
            if label
        }
    )
