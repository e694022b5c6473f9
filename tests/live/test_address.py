import pytest

from endoserve.errors import ConfigurationError
from endoserve.live.address import parse_source_address
from endoserve.settings import LiveSettings


@pytest.mark.parametrize(
    "text",
    [
        "rtsp://user:hunter2/x@127.0.0.1/live",
        "rtsp://user:hunter2@[::1/live",
        "http://user:hunter2@127.0.0.1/live",
        "user:hunter2@127.0.0.1",
        "srt://127.0.0.1?passphrase=hunter2",
    ],
)
def test_invalid_address_is_rejected_without_quoting_it(text):
    with pytest.raises(ConfigurationError, match="SOURCE") as error_info:
        parse_source_address(text, LiveSettings())
    assert "hunter2" not in str(error_info.value)


def test_password_file_is_used_and_never_described(tmp_path):
    (tmp_path / "password").write_text("hunter2 @/#\r\n", encoding="utf-8-sig")
    settings = LiveSettings(source_password_file=tmp_path / "password")
    rtsp = parse_source_address("RTSP://user@127.0.0.1:8554/live", settings)
    srt = parse_source_address("srt://127.0.0.1:9000?streamid=a+b", settings)
    assert rtsp.url == "rtsp://user:hunter2%20%40%2F%23@127.0.0.1:8554/live"
    assert srt.options == {"streamid": "a+b", "passphrase": "hunter2 @/#"}
    assert "hunter2" not in f"{rtsp!r} {rtsp.name} {srt!r} {srt.name}"


def test_device_is_opened_with_v4l2_and_its_options():
    settings = LiveSettings(source_option=["video_size=1920x1080"])
    address = parse_source_address("/dev/video9", settings)
    assert (address.format_name, address.options) == ("v4l2", {"video_size": "1920x1080"})
