"""Reads an HTTP request's query and body."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from functools import partial

from aiohttp import BodyPartReader, StreamReader, WSMsgType, web
from aiohttp.http_exceptions import HttpProcessingError

from endoserve.analysis.options import MODALITY_TO_PROTO, AnalysisOptions
from endoserve.errors import BadInputError, RequestTimeoutError
from endoserve.orchestrator.admission import RECEIVE_TIMEOUT_S
from endoserve.serialization.protobuf import format_enum_value
from endoserve.settings import MEGABYTE
from endoserve.v1 import frame_analysis_pb2 as api
from endoserve.viewer.upload_files import Upload, validate_size

_FLAG_NAMES = "include_masks", "include_heat_maps", "allow_partial"
_FLAG_VALUES = {"true": True, "false": False}
_ANALYSES = {
    format_enum_value(api.Analysis, value): value for value in api.Analysis.values() if value
}
_MULTIPART_TYPE = "multipart/form-data"


def parse_options(request: web.Request, other_names: Collection[str] = ()) -> AnalysisOptions:
    """Parse `modality`. Raises BadInputError for a parameter that is not in `other_names`."""
    names = ["modality", *other_names]
    if unknown := set(request.query).difference(names):
        raise BadInputError(f"unknown parameter {min(unknown)!r:.40}; expected {', '.join(names)}")
    modalities = {str(modality): modality for modality in MODALITY_TO_PROTO}
    modality = request.query.get("modality", "colonoscopy")
    return AnalysisOptions(_parse_choice("modality", modality, modalities))


async def read_frame_request(
    request: web.Request, limit_mb: int
) -> tuple[api.AnalyzeFrameRequest, int]:
    """Return the request whose frame is the body and whose options are the query, and its size."""
    query, options = request.query, parse_options(request, ["id", "analyses", *_FLAG_NAMES])
    message = api.AnalyzeFrameRequest(modality=MODALITY_TO_PROTO[options.modality])
    for names in query.getall("analyses", ()):
        message.analyses.extend(
            _parse_choice("analyses", name, _ANALYSES) for name in names.split(",")
        )
    for name in _FLAG_NAMES:
        setattr(message, name, _parse_choice(name, query.get(name, "false"), _FLAG_VALUES))
    if request.content_type == _MULTIPART_TYPE:
        raise BadInputError("the body must be the image file itself, not a form")
    encoded = await read_body(request, limit_mb)
    message.frame.id, message.frame.encoded = query.get("id", ""), encoded
    return message, len(encoded)


async def read_body(request: web.Request, limit_mb: int) -> bytes:
    """Return the whole body. Raises BadInputError if it exceeds `limit_mb`."""
    return await _join_chunks(_read_chunks(request.content), limit_mb)


async def read_upload(request: web.Request) -> Upload:
    """Yield each part of a multipart form, or else the body, as one file."""
    if request.content_type != _MULTIPART_TYPE:
        yield _read_chunks(request.content)
        return
    async for part in _read_parts(request):
        yield _read_chunks(part)


async def read_form(request: web.Request, names: list[str], limit_mb: int) -> list[bytes]:
    """Return the parts of a multipart form, which must be exactly those in `names`."""
    error = BadInputError(f"the body must be a multipart form with {' and '.join(names)}")
    if request.content_type != _MULTIPART_TYPE:
        raise error
    contents: dict[str, bytes] = {}
    async for part in _read_parts(request):
        if part.name is None or part.name not in names or part.name in contents:
            raise error
        contents[part.name] = await _join_chunks(_read_chunks(part), limit_mb)
    if len(contents) < len(names):
        raise error
    return [contents[name] for name in names]


async def read_binary_messages(socket: web.WebSocketResponse) -> AsyncIterator[bytes]:
    """Yield binary messages until a text message, which ends the stream."""
    async for message in socket:
        if message.type == WSMsgType.TEXT:
            return
        if message.type == WSMsgType.BINARY:
            yield message.data
    raise ConnectionResetError


def _parse_choice[T](name: str, text: str, choices: dict[str, T]) -> T:
    if text not in choices:
        raise BadInputError(f"`{name}` must be one of {', '.join(choices)}; got {text!r:.40}")
    return choices[text]


async def _read_parts(request: web.Request) -> AsyncIterator[BodyPartReader]:
    reader = await _receive_with_timeout(request.multipart)
    while (part := await _receive_with_timeout(reader.next)) is not None:
        if not isinstance(part, BodyPartReader):
            raise BadInputError("a part of the form is itself multipart")
        yield part


async def _read_chunks(reader: StreamReader | BodyPartReader) -> AsyncIterator[bytes]:
    read_chunk = reader.read_chunk if isinstance(reader, BodyPartReader) else reader.read
    while not reader.at_eof():
        yield await _receive_with_timeout(partial(read_chunk, MEGABYTE))


async def _join_chunks(chunks: AsyncIterator[bytes], limit_mb: int) -> bytes:
    content = bytearray()
    async for chunk in chunks:
        content += chunk
        validate_size(len(content), limit_mb, "the request")
    return bytes(content)


async def _receive_with_timeout[T](read: Callable[[], Awaitable[T]]) -> T:
    try:
        return await asyncio.wait_for(read(), RECEIVE_TIMEOUT_S)
    except TimeoutError:
        raise RequestTimeoutError(f"the upload stalled for {RECEIVE_TIMEOUT_S} s") from None
    except ValueError, HttpProcessingError, web.RequestPayloadError:
        raise BadInputError("the body's multipart or content encoding is malformed") from None
