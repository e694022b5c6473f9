"""Usage: python tls_client.py FRAME.jpg HOST:PORT CA.crt TOKEN_FILE [CLIENT.crt CLIENT.key]"""

import sys
from pathlib import Path

import grpc

from endoserve.v1 import findings_pb2, frame_analysis_pb2, frame_analysis_pb2_grpc, frame_pb2

frame_path, address, ca_path, token_path, *client_paths = sys.argv[1:]
# The client's certificate and key are required only with mutual TLS (--tls-client-ca).
certificate, key = [Path(path).read_bytes() for path in client_paths] or (None, None)
credentials = grpc.composite_channel_credentials(
    grpc.ssl_channel_credentials(Path(ca_path).read_bytes(), key, certificate),
    grpc.access_token_call_credentials(Path(token_path).read_text().strip()),
)
frame = frame_pb2.Frame(encoded=Path(frame_path).read_bytes())

with grpc.secure_channel(address, credentials) as channel:
    stub = frame_analysis_pb2_grpc.FrameAnalysisStub(channel)
    request = frame_analysis_pb2.AnalyzeFrameRequest(frame=frame)
    findings = stub.AnalyzeFrame(request, timeout=10).findings

print(findings_pb2.AnalysisStatus.Name(findings.polyp_status), "polyps:", len(findings.polyps))
