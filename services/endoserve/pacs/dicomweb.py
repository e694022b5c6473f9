"""A DICOMweb client (DICOM PS3.18).

An instance may be gigabytes, so downloads stream to disk. The dicomweb-client library holds each
instance in memory, which is why it is not used.
"""

import asyncio
import base64
import io
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
from pydicom import Dataset
from yarl import URL

from endoserve.errors import ConfigurationError, ServerError
from endoserve.network.client_tls import ClientTls
from endoserve.network.plaintext import require_loopback
from endoserve.network.secrets import read_secret
from endoserve.serialization.files import write_atomically
from endoserve.settings import PacsSettings

PAGE_SIZE = 200
MAX_INSTANCE_BYTES = 32 << 30
MAX_ATTEMPT_COUNT = 6
INITIAL_RETRY_DELAY_S = 1.0  # doubles with each attempt, unless the PACS sends Retry-After
MAX_RETRY_DELAY_S = 60.0
_RETRIED_STATUSES = 429, 503
_ACCEPT_JSON = {"Accept": "application/dicom+json"}
# "*" requests the stored transfer syntax, so that nothing is recompressed.
_ACCEPT_DICOM = {"Accept": 'multipart/related; type="application/dicom"; transfer-syntax=*'}
_SOP_CLASS_UID, _SOP_INSTANCE_UID, _SERIES_UID = "00080016", "00080018", "0020000E"
_STUDY_UID, _STUDY_INSTANCE_COUNT, _SERIES_INSTANCE_COUNT = "0020000D", "00201208", "00201209"
_FAILED_SOP_SEQUENCE, _FAILURE_REASON, _REFERENCED_SOP_SEQUENCE = "00081198", "00081197", "00081199"


class PacsError(ServerError):
    """A PACS request failed or was refused. Retrying the command is safe."""


class InstanceReference(NamedTuple):
    """Identifies an instance within a study."""

    series_uid: str
    instance_uid: str
    sop_class_uid: str | None


def validate_uid(text: object) -> str:
    """Returns `text` if it is a valid UID, and therefore safe in a URL or a file name."""
    if not (isinstance(text, str) and len(text) <= 64 and re.fullmatch(r"[0-9]+(\.[0-9]+)+", text)):
        raise PacsError(f"{text!r} is not a valid DICOM UID")
    return text


def _get_first_value(attributes: dict[str, Any], tag: str) -> Any:
    return (attributes.get(tag, {}).get("Value") or [None])[0]


def _compute_retry_delay_s(response: aiohttp.ClientResponse, attempt: int) -> float:
    retry_after = response.headers.get("Retry-After", "")
    backoff_s = INITIAL_RETRY_DELAY_S * 2.0 ** (attempt - 1)
    return min(int(retry_after) if retry_after.isdecimal() else backoff_s, MAX_RETRY_DELAY_S)


class DicomWebClient:
    """Lists (QIDO-RS), downloads (WADO-RS) and stores (STOW-RS) instances."""

    def __init__(self, settings: PacsSettings) -> None:
        self._url = URL(settings.pacs_url.rstrip("/"))
        if self._url.scheme not in ("http", "https") or self._url.user or not self._url.host:
            raise ConfigurationError("--pacs-url must be an http(s) URL without credentials")
        if self._url.scheme == "http":
            require_loopback(
                self._url.host,
                reason="patient data requires https, or --allow-insecure",
                allow_insecure=settings.allow_insecure,
            )
        if bool(settings.pacs_user) != bool(settings.pacs_password_file):
            raise ConfigurationError("--pacs-user and --pacs-password-file must be set together")
        headers = {}
        if settings.pacs_token_file:
            headers["Authorization"] = f"Bearer {read_secret(settings.pacs_token_file)}"
        elif settings.pacs_password_file:
            credentials = f"{settings.pacs_user}:{read_secret(settings.pacs_password_file)}"
            headers["Authorization"] = f"Basic {base64.b64encode(credentials.encode()).decode()}"
        tls = ClientTls(settings.pacs_ca, settings.pacs_cert, settings.pacs_key)
        self._session = aiohttp.ClientSession(
            headers=headers,
            connector=aiohttp.TCPConnector(ssl=tls.create_ssl_context(), force_close=True),
            timeout=aiohttp.ClientTimeout(sock_connect=10, sock_read=120),
        )

    async def aclose(self) -> None:
        """Closes the HTTP session."""
        await self._session.close()

    @asynccontextmanager
    async def _send_request(
        self, method: str, path: str, accepted_statuses: tuple[int, ...], **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yields the response. A request that the PACS rejects as overload is retried."""
        try:
            for attempt in range(1, MAX_ATTEMPT_COUNT + 1):
                async with self._session.request(
                    method, self._url / path, allow_redirects=False, **options
                ) as response:
                    if response.status in accepted_statuses:
                        yield response
                        return
                if response.status not in _RETRIED_STATUSES or attempt == MAX_ATTEMPT_COUNT:
                    raise PacsError(f"the PACS returned HTTP {response.status} for {method} {path}")
                await asyncio.sleep(_compute_retry_delay_s(response, attempt))
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise PacsError(f"{method} {path} failed: {str(error) or 'timed out'}") from None

    async def list_studies(self, search_keys: dict[str, str]) -> dict[str, Any]:
        """Returns each matching study's instance count, or None if it is not given, by its UID.

        The UIDs are not validated here, so that one invalid study does not hide the others.
        """
        studies = await self._search_pages(
            "studies", _STUDY_UID, _STUDY_INSTANCE_COUNT, search_keys, validate=str
        )
        return {
            study_uid: _get_first_value(study, _STUDY_INSTANCE_COUNT)
            for study_uid, study in studies.items()
        }

    async def list_instances(self, study_uid: str) -> list[InstanceReference]:
        """Lists a study's instances by series: a search across series is optional for a PACS."""
        instances = []
        path = f"studies/{validate_uid(study_uid)}/series"
        all_series = await self._search_pages(path, _SERIES_UID, _SERIES_INSTANCE_COUNT)
        for series_uid, series in all_series.items():
            entries = await self._search_pages(
                f"{path}/{series_uid}/instances", _SOP_INSTANCE_UID, _SOP_CLASS_UID
            )
            declared_count = str(_get_first_value(series, _SERIES_INSTANCE_COUNT))
            if declared_count.isdecimal() and len(entries) < int(declared_count):
                raise PacsError(
                    f"series {series_uid} has {declared_count} instances, "
                    f"but the PACS listed {len(entries)}"
                )
            instances += [
                InstanceReference(series_uid, instance_uid, _get_first_value(entry, _SOP_CLASS_UID))
                for instance_uid, entry in entries.items()
            ]
        return instances

    async def _search_pages(
        self,
        path: str,
        uid_tag: str,
        included_tag: str,
        search_keys: dict[str, str] | None = None,
        validate: Callable[[object], str] = validate_uid,
    ) -> dict[str, dict[str, Any]]:
        """Returns the results of a search by their `uid_tag`.

        A PACS may return fewer results than `limit`, so paging ends only when a page adds none.
        """
        entries: dict[str, dict[str, Any]] = {}
        offset = 0
        while True:
            query = {"limit": PAGE_SIZE, "offset": offset, "includefield": included_tag}
            async with self._send_request(
                "GET", path, (200, 204), params=(search_keys or {}) | query, headers=_ACCEPT_JSON
            ) as response:
                page = await response.json(content_type=None) or []
                has_more = "additional results" in response.headers.get("Warning", "")
            previous_count = len(entries)
            entries |= {validate(_get_first_value(entry, uid_tag)): entry for entry in page}
            if len(entries) == previous_count:
                if has_more or len(page) == PAGE_SIZE:
                    raise PacsError("the PACS has more results, but repeats the same page")
                return entries
            offset += len(page)

    async def download_instance(
        self, study_uid: str, instance: InstanceReference, target_path: Path
    ) -> None:
        """Streams an instance to `target_path`, which appears only once it is complete."""
        path = f"studies/{study_uid}/series/{instance.series_uid}/instances/{instance.instance_uid}"
        # Status 206 (partial content) is not accepted.
        async with self._send_request("GET", path, (200,), headers=_ACCEPT_DICOM) as response:
            is_multipart = response.content_type.startswith("multipart/")
            part = (
                await aiohttp.MultipartReader.from_response(response).next()
                if is_multipart
                else None
            )
            if not isinstance(part, aiohttp.BodyPartReader):
                raise PacsError(f"the PACS sent no DICOM object for {instance.instance_uid}")
            with write_atomically(target_path) as temporary_path, temporary_path.open("wb") as file:
                while not part.at_eof():
                    file.write(await part.read_chunk(1 << 20))
                    if file.tell() > MAX_INSTANCE_BYTES:
                        raise PacsError(
                            f"{instance.instance_uid} exceeds {MAX_INSTANCE_BYTES >> 30} GB"
                        )

    async def store_instance(self, dataset: Dataset) -> None:
        """Stores a dataset in its study. Raises PacsError unless the PACS confirms it."""
        encoded = io.BytesIO()
        dataset.save_as(encoded, enforce_file_format=True)
        body = aiohttp.MultipartWriter("related")
        body.append(encoded.getvalue(), {"Content-Type": "application/dicom"})
        content_type = f'multipart/related; type="application/dicom"; boundary={body.boundary}'
        path = f"studies/{validate_uid(str(dataset.StudyInstanceUID))}"
        headers = _ACCEPT_JSON | {"Content-Type": content_type}
        async with self._send_request(
            "POST", path, (200, 202, 409), data=await body.as_bytes(), headers=headers
        ) as response:
            result = await response.json(content_type=None) or {}
        # Status 202 means either a warning or a failure; the response body distinguishes them.
        failed = _get_first_value(result, _FAILED_SOP_SEQUENCE)
        if (
            failed
            or response.status == 409
            or (response.status == 202 and not _get_first_value(result, _REFERENCED_SOP_SEQUENCE))
        ):
            reason = _get_first_value(failed or {}, _FAILURE_REASON)
            reason_text = f": failure reason 0x{reason:04X}" if isinstance(reason, int) else ""
            raise PacsError(f"the PACS did not store the {dataset.Modality}{reason_text}")
