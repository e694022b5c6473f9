import pytest
from grpc import StatusCode

from endoserve import errors
from endoserve.server.status_codes import get_status
from tests.support.in_process import serve_in_process
from tests.support.samples import build_request


@pytest.mark.parametrize(
    ("error_type", "grpc_code", "http_code"),
    [
        (errors.BadInputError, StatusCode.INVALID_ARGUMENT, 400),
        (errors.NotEndoscopyError, StatusCode.INVALID_ARGUMENT, 400),
        (errors.UnauthenticatedError, StatusCode.UNAUTHENTICATED, 401),
        (errors.RequestTimeoutError, StatusCode.DEADLINE_EXCEEDED, 504),
        (errors.OverloadError, StatusCode.RESOURCE_EXHAUSTED, 429),
        (errors.ModelError, StatusCode.UNAVAILABLE, 503),
        (errors.ModelTimeoutError, StatusCode.DEADLINE_EXCEEDED, 504),
        (errors.ConfigurationError, StatusCode.INTERNAL, 500),
        (ValueError, StatusCode.INTERNAL, 500),
    ],
)
def test_error_maps_to_status_of_nearest_class(error_type, grpc_code, http_code):
    assert get_status(error_type("message")) == (grpc_code, http_code)


async def test_internal_error_message_reaches_neither_caller_nor_log(caplog):
    async with serve_in_process({"localizer": KeyError("SAMPLE-7731")}) as server:
        call = server.stub.AnalyzeFrame(build_request())
        assert await call.code() == StatusCode.INTERNAL
        assert "KeyError" in caplog.text
        assert "SAMPLE" not in await call.details() + caplog.text
