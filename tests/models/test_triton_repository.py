from dataclasses import replace
from typing import get_args

import pytest
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2

from endoserve.errors import ConfigurationError
from endoserve.models.store import load_profile
from endoserve.models.triton_repository import Precision, write_repository
from tests.support.tiny_model import write_tiny_model


@pytest.fixture
def model(tmp_path):
    model = write_tiny_model(tmp_path / "store")
    (model.build_directory / "model.pt").write_bytes(b"TorchScript")
    return model


@pytest.mark.parametrize("precision", get_args(Precision))
def test_config_has_one_input_shape_and_every_stored_output(model, tmp_path, precision):
    write_repository([replace(model, selected_roles=("scene",))], tmp_path, precision)
    text = (tmp_path / model.card.served_name / "config.pbtxt").read_text()
    config = text_format.Parse(text, model_config_pb2.ModelConfig())
    assert config.max_batch_size == 1 and not config.HasField("dynamic_batching")
    assert [warmup.batch_size for warmup in config.model_warmup] == [1]
    outputs = [(output.name, list(output.dims)) for output in config.output]
    assert outputs == [("probability", [4, 6]), ("scene", [3])]


def test_earlier_version_follows_change_of_precision(model, tmp_path):
    repository = tmp_path / "repository"
    for version, precision in ((1, "int8"), (2, "torchscript")):
        card = model.card.model_copy(update={"version": version})
        write_repository([replace(model, card=card)], repository, precision)
    assert sorted(path.parent.name for path in repository.glob("*/*/model.pt")) == ["1", "2"]


def test_missing_export_writes_nothing(model, tmp_path):
    unexported_model = load_profile("realtime", None, tmp_path)[0]
    with pytest.raises(ConfigurationError, match="make models"):
        write_repository([model, unexported_model], tmp_path / "repository", "fp16")
    assert not (tmp_path / "repository").exists()
