import inspect

from endoserve import errors


def test_every_error_is_either_client_or_server_error():
    error_types = {error_type for _, error_type in inspect.getmembers(errors, inspect.isclass)}
    client_errors = {item for item in error_types if issubclass(item, errors.ClientError)}
    server_errors = {item for item in error_types if issubclass(item, errors.ServerError)}
    assert client_errors ^ server_errors == error_types - {errors.EndoserveError}
    assert {errors.ConfigurationError, errors.ModelError, errors.OverloadError} <= server_errors
