"""Expected failures, with messages that are safe to show. They are independent of any transport.

Each is a `ClientError` or a `ServerError`. Any other exception is a bug, and must never be
converted into a `ClientError`: that would blame the input for it.
"""


class EndoserveError(Exception):
    """Base class of `ClientError` and `ServerError`. Raise a subclass of one of those."""


class ClientError(EndoserveError):
    """The request or its input is at fault."""


class BadInputError(ClientError):
    """The input is invalid or cannot be decoded, so a retry fails in the same way."""


class NotEndoscopyError(BadInputError):
    """The input is a valid DICOM object of another SOP class, such as a CT image or a report."""


class UnauthenticatedError(ClientError):
    """The caller's token is missing, invalid or expired."""


class RequestTimeoutError(ClientError):
    """The request body did not arrive within the timeout."""


class ServerError(EndoserveError):
    """The service, its configuration or one of its dependencies is at fault, not the input."""


class ConfigurationError(ServerError):
    """A setting, profile or model directory is invalid."""


class ModelError(ServerError):
    """A model failed, or returned an invalid output."""


class ModelTimeoutError(ModelError):
    """A model returned no output within the timeout."""


class OverloadError(ServerError):
    """The service is at capacity, and rejected the request without processing it."""
