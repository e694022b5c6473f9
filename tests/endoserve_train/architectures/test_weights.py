import pytest

pytest.importorskip("torch", reason="requires the train extra: make install-train")

import timm
import torch
from safetensors.torch import load, save_file

from endoserve.errors import ConfigurationError
from endoserve.models.card import WEIGHTS_FILENAME
from endoserve.models.store import Model, compute_sha256
from endoserve_train.architectures import backbones
from endoserve_train.architectures.config import ModelConfig
from endoserve_train.architectures.weights import load_network, serialize_weights
from endoserve_train.export.cards import create_draft_card, update_card
from endoserve_train.settings import CardSettings


def test_frozen_layers_are_omitted_and_the_backbone_is_pinned(tmp_path, monkeypatch):
    """A local file replaces the model hub, since `make test` downloads nothing."""
    backbone_path, weights_path = tmp_path / "model.safetensors", tmp_path / WEIGHTS_FILENAME
    save_file(timm.create_model("test_resnet").state_dict(), backbone_path)
    monkeypatch.setattr(backbones, "hf_hub_download", lambda *_: backbone_path)
    config = ModelConfig("localizer", 64, "paper", "test_resnet", True, True, 16, 8)
    network = config.build_network(load_pretrained=True)
    weights_path.write_bytes(serialize_weights(network, config))
    assert not any(name.startswith("frozen") for name in load(weights_path.read_bytes()))

    fields = {"backbone_sha256": compute_sha256(backbone_path)}
    draft = Model(tmp_path, create_draft_card(config, "tiny", CardSettings(), fields))
    model = update_card(draft, sha256={WEIGHTS_FILENAME: compute_sha256(weights_path)})
    torch.testing.assert_close(load_network(model).state_dict(), network.state_dict())

    save_file(timm.create_model("test_resnet").state_dict(), backbone_path)
    with pytest.raises(ConfigurationError, match="expected sha256"):
        load_network(model)
