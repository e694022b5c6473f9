"""Benchmarks of long-lived connections: stalled readers, keepalive pings and a replaced CA."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import repeat
from pathlib import Path

import grpc
import trustme
from grpc.experimental import session_cache

from endoserve.serialization.files import write_file
from endoserve.settings import ServerSettings
from endoserve.v1 import frame_analysis_pb2 as api
from endoserve.v1.frame_analysis_pb2_grpc import FrameAnalysisStub
from endoserve.v1.frame_pb2 import Frame
from endoserve_tools.benchmarks.serving import read_metric_sum
from endoserve_tools.load.frames import encode_synthetic_jpeg
from endoserve_tools.processes import run_service, wait_until

MAX_WAIT_S = 120
PING_INTERVAL_S, IDLE_DURATION_S = 5, 40
SEPARATE_CONNECTION = ("grpc.use_local_subchannel_pool", 1)


def _build_small_frame() -> Frame:
    return Frame(encoded=encode_synthetic_jpeg((960, 540)))


def _measure_wait(condition: Callable[[], object], started_at: float) -> str:
    """Returns how long after `started_at` the condition held, as text."""
    try:
        wait_until(condition, MAX_WAIT_S)
    except TimeoutError:
        return f"NOT within {MAX_WAIT_S} s"
    return f"after {time.perf_counter() - started_at:.1f} s"


def benchmark_stalled_readers(_: Path) -> Iterator[str]:
    """Fills every stream slot with a client that never reads, and times the slots' release."""
    # Large responses and a fixed flow-control window make the service's writes block soon.
    request = api.AnalyzeStreamRequest(frame=_build_small_frame(), include_heat_maps=True)
    options = [SEPARATE_CONNECTION, ("grpc.http2.bdp_probe", 0)]
    stream_count = ServerSettings().max_streams
    with run_service() as service, ExitStack() as stack:
        started_at = time.perf_counter()
        for _index in range(stream_count):
            channel = stack.enter_context(grpc.insecure_channel(service.grpc_address, options))
            # The callback also keeps the call alive: gRPC cancels one that is garbage-collected.
            stack.callback(FrameAnalysisStub(channel).AnalyzeStream(repeat(request)).cancel)
        wait_until(lambda: read_metric_sum(service, "endoserve_streams") == stream_count)
        wait = _measure_wait(lambda: not read_metric_sum(service, "endoserve_streams"), started_at)
        yield f"{stream_count} clients that never read: every stream slot was free {wait}"


def benchmark_keepalive(_: Path) -> Iterator[str]:
    """Leaves a stream idle while the client pings, and then sends another frame on it."""
    request = api.AnalyzeStreamRequest(frame=_build_small_frame())
    options = [
        ("grpc.keepalive_time_ms", 1000 * PING_INTERVAL_S),
        ("grpc.http2.max_pings_without_data", 0),
    ]

    def generate_requests() -> Iterator[api.AnalyzeStreamRequest]:
        yield request
        time.sleep(IDLE_DURATION_S)
        yield request

    with run_service() as service, grpc.insecure_channel(service.grpc_address, options) as channel:
        started_at = time.perf_counter()
        try:
            responses = FrameAnalysisStub(channel).AnalyzeStream(generate_requests())
            result = f"kept, with {sum(r.HasField('findings') for r in responses)} of 2 responses"
        except grpc.RpcError as error:
            result = f"LOST after {time.perf_counter() - started_at:.0f} s: {error.details()}"
    yield f"a stream idle for {IDLE_DURATION_S} s, pinged every {PING_INTERVAL_S} s: {result}"


def benchmark_ca_rotation(_: Path) -> Iterator[str]:
    """Replaces the client CA, and times how long a certificate of the old one keeps working."""
    server_ca, old_ca, new_ca = trustme.CA(), trustme.CA(), trustme.CA()
    server_cert, client_cert = server_ca.issue_cert("127.0.0.1"), old_ca.issue_cert("room.example")
    credentials = grpc.ssl_channel_credentials(
        server_ca.cert_pem.bytes(),
        client_cert.private_key_pem.bytes(),
        client_cert.cert_chain_pems[0].bytes(),
    )
    cache = session_cache.ssl_session_cache_lru(8)  # type: ignore[no-untyped-call]
    options = [SEPARATE_CONNECTION, ("grpc.ssl_session_cache", cache)]
    request = api.AnalyzeFrameRequest(frame=_build_small_frame())

    def is_rejected(channel: grpc.Channel) -> bool:
        try:
            FrameAnalysisStub(channel).AnalyzeFrame(request, timeout=MAX_WAIT_S)
        except grpc.RpcError:
            return True
        return False

    def is_resumed_session_rejected() -> bool:
        with grpc.secure_channel(service.grpc_address, credentials, options) as channel:
            return is_rejected(channel)

    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        pem_path, ca_path = Path(directory, "server.pem"), Path(directory, "ca.pem")
        write_file(pem_path, server_cert.private_key_and_cert_chain_pem.bytes())
        write_file(ca_path, old_ca.cert_pem.bytes())
        service = stack.enter_context(
            run_service("--tls-cert", pem_path, "--tls-key", pem_path, "--tls-client-ca", ca_path)
        )
        channel = stack.enter_context(
            grpc.secure_channel(service.grpc_address, credentials, options)
        )
        if is_rejected(channel) or is_resumed_session_rejected():
            raise RuntimeError("the client certificate was rejected before its CA was replaced")
        write_file(ca_path, new_ca.cert_pem.bytes())
        replaced_at = time.perf_counter()
        yield f"open channel: rejected {_measure_wait(lambda: is_rejected(channel), replaced_at)}"
        yield f"resumed session: rejected {_measure_wait(is_resumed_session_rejected, replaced_at)}"
