"""A connection to TorchServe's REST API. Tensors are serialized as NumPy .npz archives."""

import io
import json
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from zipfile import BadZipFile

import aiohttp
import numpy as np

from endoserve.arrays import Tensors
from endoserve.errors import ConfigurationError, ModelError
from endoserve.models.card import ModelCard
from endoserve.network.client_tls import ClientTls
from endoserve.network.secrets import read_secret

_REJECTED_KEY_MESSAGE = (
    "TorchServe rejected the inference key, which is expired, wrong or missing: renew the key "
    "and write it to --backend-token-file, or raise TorchServe's token_expiration_min (default 60)"
)


def read_inference_key(path: Path) -> str:
    """Returns the key in `path`: TorchServe's own `key_file.json`, or a file with only the key."""
    content = path.read_bytes()
    if b"{" not in content:
        return read_secret(path)
    with suppress(ValueError):
        match json.loads(content):
            case {"inference": {"key": str(key)}} if key.isprintable():
                return key
    raise ConfigurationError(
        f"{path} must be TorchServe's key_file.json, or contain only the inference key"
    )


class TorchServeConnection:
    """Calls the TorchServe replica at `address`, whose certificate must match `host`."""

    def __init__(
        self, host: str, address: str, tls: ClientTls | None, key_path: Path | None
    ) -> None:
        self._server_hostname = host if tls else None
        self._key_path = key_path
        self._key = read_inference_key(key_path) if key_path else None
        self._session = aiohttp.ClientSession(
            f"{'https' if tls else 'http'}://{address}",
            connector=aiohttp.TCPConnector(ssl=tls.create_ssl_context() if tls else True),
        )

    async def infer(self, card: ModelCard, inputs: Tensors, timeout_s: float) -> Tensors:
        """Runs one model on the replica."""
        archive = io.BytesIO()
        np.savez(archive, allow_pickle=False, **inputs)
        status, body = await self._send_request("POST", card, archive.getvalue(), timeout_s)
        if status != HTTPStatus.OK:
            raise ModelError(f"model {card.name} failed in TorchServe (HTTP {status})")
        try:
            return dict(np.load(io.BytesIO(body)))
        except ValueError, TypeError, EOFError, BadZipFile:
            raise ModelError(f"model {card.name} returned a malformed tensor") from None

    async def has_model(self, card: ModelCard) -> bool:
        """Returns whether the replica has the card's served name and version loaded."""
        status, _ = await self._send_request("OPTIONS", card, body=None, timeout_s=None)
        return status == HTTPStatus.OK

    async def close(self) -> None:
        """Closes the HTTP session."""
        await self._session.close()

    async def _send_request(
        self, method: str, card: ModelCard, body: bytes | None, timeout_s: float | None
    ) -> tuple[int, bytes]:
        """Returns the response's status and body. Resends the request if the key was renewed."""
        key = self._key
        try:
            async with self._session.request(
                method,
                f"/predictions/{card.served_name}/{card.version}",
                data=body,
                headers={"Authorization": f"Bearer {key}"} if key else {},
                timeout=aiohttp.ClientTimeout(timeout_s),
                server_hostname=self._server_hostname,
                allow_redirects=False,  # a redirect could send the image to any host
            ) as response:
                status, content = response.status, await response.read()
        except aiohttp.ClientError as error:
            raise ModelError(f"TorchServe is unreachable ({type(error).__name__})") from error
        if status != HTTPStatus.BAD_REQUEST or b"InvalidKeyException" not in content:
            return status, content
        if self._key_path:
            with suppress(ConfigurationError, OSError):  # the file is being replaced
                self._key = read_inference_key(self._key_path)
        if self._key == key:
            raise ModelError(_REJECTED_KEY_MESSAGE)
        return await self._send_request(method, card, body, timeout_s)
