"""Usage: python stream.py HOST:PORT FRAME.jpg..."""

import sys
from pathlib import Path

import grpc

from endoserve.v1 import frame_analysis_pb2 as api
from endoserve.v1 import frame_analysis_pb2_grpc, frame_pb2


def generate_requests():
    # A procedure room would use STREAM_MODE_LIVE, and send frames from its capture card.
    yield api.AnalyzeStreamRequest(mode=api.STREAM_MODE_RECORDED, source_id="room-1")
    for index, path in enumerate(sys.argv[2:]):
        frame = frame_pb2.Frame(encoded=Path(path).read_bytes(), time_ms=index * 1000 / 30)
        yield api.AnalyzeStreamRequest(frame=frame)


with grpc.insecure_channel(sys.argv[1]) as channel:
    for response in frame_analysis_pb2_grpc.FrameAnalysisStub(channel).AnalyzeStream(
        generate_requests()
    ):
        for polyp in response.findings.polyps:
            if polyp.alert:
                print(f"{response.findings.time_ms:.0f} ms: alert for polyp {polyp.track_id}")
        if response.HasField("summary"):
            print(response.summary)
