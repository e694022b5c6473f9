"""An unoptimized gRPC server: the same pipeline, with full-size decoding and fp32 ONNX Runtime.

Usage: python -m endoserve_tools.benchmarks.baseline_server HOST:PORT
"""

import asyncio
import sys
from functools import partial
from typing import Any

import grpc

from endoserve.analysis.options import AnalysisOptions
from endoserve.analysis.pipeline import Pipeline
from endoserve.frames.decoders.image import decode_image
from endoserve.v1 import frame_analysis_pb2 as api
from endoserve_tools.benchmarks.inputs import load_benchmark_models
from endoserve_tools.benchmarks.onnx_backend import OnnxRuntimeBackend


async def serve_baseline(address: str) -> None:
    """Serves AnalyzeFrame on `address` until the process is killed."""
    models = load_benchmark_models()
    pipeline = Pipeline(
        [model.active_card for model in models], OnnxRuntimeBackend(models, "fp32.onnx")
    )

    async def analyze_frame(request: api.AnalyzeFrameRequest, _: object) -> bytes:
        decode = partial(decode_image, request.frame.encoded, full_size=True)
        findings = await pipeline.analyze(decode, AnalysisOptions())
        return api.AnalyzeFrameResponse(findings=findings).SerializeToString()

    handler: Any = grpc.unary_unary_rpc_method_handler(
        analyze_frame, api.AnalyzeFrameRequest.FromString
    )
    service = grpc.method_handlers_generic_handler(
        "endoserve.v1.FrameAnalysis", {"AnalyzeFrame": handler}
    )
    server = grpc.aio.server(handlers=[service])
    server.add_insecure_port(address)
    await server.start()
    print("ready", flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    asyncio.run(serve_baseline(sys.argv[1]))
