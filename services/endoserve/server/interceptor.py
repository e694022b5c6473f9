"""Wraps every gRPC and HTTP call in authentication, error mapping, tracing and auditing."""

import asyncio
import logging
import re
import secrets
import time
import traceback
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from grpc import StatusCode

from endoserve.errors import RequestTimeoutError
from endoserve.orchestrator import tracing
from endoserve.orchestrator.audit import AuditLog
from endoserve.orchestrator.authentication import Authenticator, Caller
from endoserve.orchestrator.metrics import ServiceMetrics
from endoserve.orchestrator.scheduler import RejectionError
from endoserve.server.logs import current_request_id
from endoserve.server.status_codes import INTERNAL_STATUS, Status, get_status

logger = logging.getLogger(__name__)
REQUEST_ID_HEADER = "x-request-id"
_REQUEST_ID_PATTERN = re.compile(r"[A-Za-z0-9._-]{1,64}")


class CallError(Exception):
    """A failed call's status, with a message that is safe to send to the caller."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


def select_request_id(headers: Mapping[str, str]) -> str:
    """Return the caller's request id if it is safe to log and echo, or else a random one."""
    request_id = headers.get(REQUEST_ID_HEADER, "")
    return request_id if _REQUEST_ID_PATTERN.fullmatch(request_id) else secrets.token_hex(8)


@dataclass(frozen=True)
class RequestInterceptor:
    """The steps that all calls share, on both transports."""

    authenticator: Authenticator
    metrics: ServiceMetrics
    audit_log: AuditLog
    write_timeout_s: float

    @contextmanager
    def intercept_call(
        self, method: str, caller: Caller, headers: Mapping[str, str], request_id: str
    ) -> Iterator[str]:
        """Authenticate `caller`, convert any exception to CallError, and record the outcome.

        Yields the id by which callers share the pipeline: the principal, or else the peer.
        """
        start_time, principal, code = time.perf_counter(), None, StatusCode.OK
        with (
            current_request_id.set(request_id),
            tracing.trace_call(method, headers, request_id) as span,
        ):
            try:
                principal = self.authenticator.authenticate_caller(caller)
                yield principal if self.authenticator.is_enabled else caller.peer
            except asyncio.CancelledError, GeneratorExit, ConnectionResetError:
                code = StatusCode.CANCELLED
                raise
            except Exception as error:
                status, message = self._report_error(method, error)
                code = status.grpc_code
                raise CallError(status, f"{message} (request {request_id})") from None
            finally:
                latency_s = time.perf_counter() - start_time
                tracing.record_call_status(span, code.name)
                self.metrics.record_call(method, code.name)
                self.audit_log.record_call(
                    method, caller, principal, request_id, code.name, latency_s
                )

    @asynccontextmanager
    async def intercept_write(self, caller: Caller) -> AsyncIterator[None]:
        """Wrap each write of a stream. Raise if the client stops reading, or its CA is removed."""
        self.authenticator.check_certificate(caller)
        try:
            async with asyncio.timeout(self.write_timeout_s):
                yield
        except TimeoutError:
            message = f"the client read no response for {self.write_timeout_s:g} s"
            raise RequestTimeoutError(message) from None

    def _report_error(self, method: str, error: Exception) -> tuple[Status, str]:
        """Return the status and the message for the caller. Log an internal error."""
        if isinstance(error, RejectionError):
            self.metrics.record_rejection(error.reason)
        if (status := get_status(error)) != INTERNAL_STATUS:
            return status, str(error)
        # The exception's message may quote the request, so only its type and stack are logged.
        stack = "".join(traceback.format_tb(error.__traceback__))
        logger.error("%s failed with %s\n%s", method, type(error).__name__, stack)
        return status, "internal error; see the server's log"
