import pytest

from endoserve.errors import ConfigurationError
from endoserve.network.secrets import read_secret


@pytest.mark.parametrize("content", [b"s3cret", b"s3cret\n", b"\xef\xbb\xbf s3cret\r\n\r\n"])
def test_whitespace_and_byte_order_mark_are_removed(tmp_path, content):
    (tmp_path / "token").write_bytes(content)
    assert read_secret(tmp_path / "token") == "s3cret"


@pytest.mark.parametrize("content", [b"", b"s3cret\nsecond", b"s3cret\xe9"])
def test_invalid_file_is_rejected_without_revealing_content(tmp_path, content):
    (tmp_path / "token").write_bytes(content)
    with pytest.raises(ConfigurationError, match="token must") as error_info:
        read_secret(tmp_path / "token")
    assert "s3cret" not in str(error_info.value)
