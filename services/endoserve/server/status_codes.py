"""The one table from errors to gRPC and HTTP status codes."""

from http import HTTPStatus
from typing import NamedTuple

from grpc import StatusCode

from endoserve import errors


class Status(NamedTuple):
    """A call's outcome, as each transport reports it."""

    grpc_code: StatusCode
    http_code: HTTPStatus


INTERNAL_STATUS = Status(StatusCode.INTERNAL, HTTPStatus.INTERNAL_SERVER_ERROR)
_STATUS_BY_ERROR: dict[type, Status] = {
    errors.ClientError: Status(StatusCode.INVALID_ARGUMENT, HTTPStatus.BAD_REQUEST),
    errors.UnauthenticatedError: Status(StatusCode.UNAUTHENTICATED, HTTPStatus.UNAUTHORIZED),
    errors.RequestTimeoutError: Status(StatusCode.DEADLINE_EXCEEDED, HTTPStatus.GATEWAY_TIMEOUT),
    errors.OverloadError: Status(StatusCode.RESOURCE_EXHAUSTED, HTTPStatus.TOO_MANY_REQUESTS),
    errors.ModelError: Status(StatusCode.UNAVAILABLE, HTTPStatus.SERVICE_UNAVAILABLE),
    errors.ModelTimeoutError: Status(StatusCode.DEADLINE_EXCEEDED, HTTPStatus.GATEWAY_TIMEOUT),
}


def get_status(error: Exception) -> Status:
    """Return the status of the error's nearest listed class. An unlisted error is internal."""
    listed_types = (base for base in type(error).__mro__ if base in _STATUS_BY_ERROR)
    return next((_STATUS_BY_ERROR[base] for base in listed_types), INTERNAL_STATUS)
