"""Tests of the TorchServe backend against a real TorchServe, with its default authentication."""

import asyncio
import json
import urllib.request

import pytest

from endoserve.backends.torchserve import read_inference_key
from endoserve.errors import ConfigurationError, ModelError
from endoserve_tools.processes import run_torchserve
from tests.support.tiny_model import (
    IMAGES,
    assert_outputs_correct,
    open_backend,
    wait_until_async,
    write_tiny_model,
    write_tiny_torchscript,
)

KEY_FILE_TEXT = '{\r\n  "inference": {"key": "a-b_c"},\r\n  "API": {"key": "other"}\r\n}\r\n'


@pytest.fixture(scope="module")
def model(torch, find_program, tmp_path_factory):
    from endoserve_train.export.torchserve_archive import write_archive

    find_program("java")
    pytest.importorskip("ts", reason="requires the torchserve extra")
    model = write_tiny_model(tmp_path_factory.mktemp("store"))
    write_archive(model, write_tiny_torchscript(model))
    return model


def connect_to_torchserve(model, torchserve, key_path):
    address = torchserve.http_url.removeprefix("http://")
    return open_backend(
        model, backend="torchserve", backend_address=address, backend_token_file=key_path
    )


def renew_inference_key(torchserve, key_path):
    headers = {"Authorization": f"Bearer {json.loads(key_path.read_text())['API']['key']}"}
    url = f"{torchserve.management_url}/token?type=inference"
    urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=60).close()


async def test_every_output_is_returned_before_and_after_key_renewal(model, tmp_path):
    key_path = tmp_path / "key_file.json"
    with run_torchserve([model.archive_path], tmp_path) as torchserve:
        async with connect_to_torchserve(model, torchserve, key_path) as backend:
            await assert_outputs_correct(backend, model.card)
            old_key = read_inference_key(key_path)
            renew_inference_key(torchserve, key_path)
            assert read_inference_key(key_path) != old_key
            await assert_outputs_correct(backend, model.card)


async def test_expired_key_is_named_in_error_and_log(model, tmp_path, caplog):
    with run_torchserve([model.archive_path], tmp_path, key_lifetime_min=0.02) as torchserve:
        async with connect_to_torchserve(model, torchserve, tmp_path / "key_file.json") as backend:
            await wait_until_async(lambda: "inference key, which is expired" in caplog.text)
            assert not backend.is_ready()
            with pytest.raises(ModelError, match=r"expired.*--backend-token-file"):
                await backend.infer(
                    model.card, {"image": IMAGES}, asyncio.get_running_loop().time() + 60
                )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("text", [KEY_FILE_TEXT, "a-b_c", " a-b_c\r\n"])
def test_key_is_read_from_key_file_or_single_line(tmp_path, text, encoding):
    (tmp_path / "key").write_bytes(text.encode(encoding))
    assert read_inference_key(tmp_path / "key") == "a-b_c"


@pytest.mark.parametrize("text", ["", "a\nb", KEY_FILE_TEXT[:30], '{"API": {"key": "other"}}'])
def test_invalid_key_file_is_rejected(tmp_path, text):
    (tmp_path / "key").write_text(text)
    with pytest.raises(ConfigurationError, match="key must"):
        read_inference_key(tmp_path / "key")
