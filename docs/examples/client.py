"""Usage: python client.py FRAME.jpg [HOST:PORT]"""

import sys
from pathlib import Path

import grpc

from endoserve.v1 import findings_pb2, frame_analysis_pb2, frame_analysis_pb2_grpc, frame_pb2

address = sys.argv[2] if sys.argv[2:] else "127.0.0.1:50051"
frame = frame_pb2.Frame(id="frame-1", encoded=Path(sys.argv[1]).read_bytes())

with grpc.insecure_channel(address) as channel:
    stub = frame_analysis_pb2_grpc.FrameAnalysisStub(channel)
    request = frame_analysis_pb2.AnalyzeFrameRequest(frame=frame)
    findings = stub.AnalyzeFrame(request, timeout=10).findings

for polyp in findings.polyps:
    label = findings_pb2.PathologyLabel.Name(polyp.pathology.label)
    print(f"polyp at ({polyp.center.x:.0f}, {polyp.center.y:.0f}): {label}")
if findings.polyp_status != findings_pb2.ANALYSIS_STATUS_ANALYSED:
    print("inconclusive:", findings_pb2.AnalysisStatus.Name(findings.polyp_status))
elif not findings.polyps:
    print("none found")
