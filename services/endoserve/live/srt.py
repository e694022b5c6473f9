"""Receives an SRT stream through the system's libsrt: the FFmpeg in PyAV's wheels lacks SRT."""

import ctypes
import ctypes.util
import functools
import socket
import sys
import threading
from contextlib import ExitStack, suppress
from typing import Any, Self
from urllib.parse import urlsplit

from endoserve.errors import ConfigurationError
from endoserve.live.address import SourceAddress

# Values of SRT_SOCKOPT, from <srt/srt.h>.
_IS_BLOCKING, _RECEIVE_TIMEOUT, _LATENCY, _PASSPHRASE, _STREAM_ID = 2, 14, 23, 26, 46
_MAX_MESSAGE_BYTES = 1500
_ACCEPT_POLL_INTERVAL_S = 0.05


@functools.cache
def _load_library() -> ctypes.CDLL:
    path = ctypes.util.find_library("srt") or ctypes.util.find_library("srt-gnutls")
    if not path:
        raise ConfigurationError("an SRT source requires libsrt (in Debian, libsrt1.5-gnutls)")
    library = ctypes.CDLL(path)
    library.srt_getlasterror_str.restype = ctypes.c_char_p
    library.srt_startup()
    library.srt_setloglevel(0)  # its messages quote the stream id
    return library


def _call_library(function_name: str, *arguments: Any) -> int:
    library = _load_library()
    result: int = getattr(library, function_name)(*arguments)
    if result < 0:
        raise ConnectionError(library.srt_getlasterror_str().decode())
    return result


def _encode_socket_address(url: str) -> bytes:
    """Returns the `sockaddr_in` of the URL's host and port."""
    parts = urlsplit(url)
    host = socket.inet_aton(socket.gethostbyname(parts.hostname or ""))
    return (
        socket.AF_INET.to_bytes(2, sys.byteorder) + (parts.port or 0).to_bytes(2) + host + bytes(8)
    )


class SrtReader(ExitStack):
    """A readable file over one SRT connection. A failure raises OSError.

    It has FFmpeg's options `mode` (caller or listener), `passphrase`, `streamid` and `latency`.
    """

    def __init__(
        self, address: SourceAddress, read_timeout_s: float, stop_requested: threading.Event
    ) -> None:
        super().__init__()
        self._address, self._read_timeout_s = address, read_timeout_s
        self._stop_requested = stop_requested
        self._buffer = ctypes.create_string_buffer(_MAX_MESSAGE_BYTES)
        self._socket_id, self._unread = -1, b""

    def __enter__(self) -> Self:
        """Connects to the sender, or waits for it to connect."""
        mode = self._address.options.get("mode", "caller")
        if mode not in ("caller", "listener"):
            raise ConfigurationError("an SRT address's mode must be caller or listener")
        close_socket = _load_library().srt_close
        socket_address = _encode_socket_address(self._address.url)
        with ExitStack() as stack:
            self._socket_id = _call_library("srt_create_socket")
            stack.callback(close_socket, self._socket_id)
            self._set_options()
            if mode == "caller":
                _call_library("srt_connect", self._socket_id, socket_address, len(socket_address))
            else:
                _call_library("srt_bind", self._socket_id, socket_address, len(socket_address))
                self._socket_id = self._accept_sender()
                stack.callback(close_socket, self._socket_id)
                self._set_option(_IS_BLOCKING, bytes(ctypes.c_bool(True)))
            self.push(stack.pop_all())
        return self

    def read(self, size: int) -> bytes:
        """Returns at most `size` bytes, or b"" if the connection has ended or timed out."""
        if not self._unread:
            count = _load_library().srt_recvmsg(self._socket_id, self._buffer, _MAX_MESSAGE_BYTES)
            self._unread = self._buffer.raw[: max(count, 0)]
        content, self._unread = self._unread[:size], self._unread[size:]
        return content

    def _accept_sender(self) -> int:
        """Returns the connected socket. It polls, because a blocking accept has no timeout."""
        self._set_option(_IS_BLOCKING, bytes(ctypes.c_bool(False)))
        _call_library("srt_listen", self._socket_id, 1)
        while not self._stop_requested.wait(_ACCEPT_POLL_INTERVAL_S):
            with suppress(ConnectionError):
                return _call_library("srt_accept", self._socket_id, None, None)
        raise ConnectionError("stopped before a sender connected")

    def _set_option(self, option: int, value: bytes) -> None:
        _call_library("srt_setsockflag", self._socket_id, option, value, len(value))

    def _set_options(self) -> None:
        options = self._address.options
        if not options.get("latency", "0").isdecimal():
            raise ConfigurationError("an SRT address's latency must be a number of microseconds")
        if "passphrase" in options and not 10 <= len(options["passphrase"].encode()) <= 79:
            raise ConfigurationError("an SRT passphrase must have 10 to 79 characters")
        values = {
            _RECEIVE_TIMEOUT: bytes(ctypes.c_int(round(1000 * self._read_timeout_s))),
            _LATENCY: bytes(ctypes.c_int(int(options.get("latency", 120_000)) // 1000)),
            _PASSPHRASE: options.get("passphrase", "").encode(),
            _STREAM_ID: options.get("streamid", "").encode(),
        }
        for option, value in values.items():
            if value:
                self._set_option(option, value)
