#!/bin/sh
# Usage: grpcurl.sh FRAME.jpg [HOST:PORT]
printf '{"frame": {"encoded": "%s"}}' "$(base64 < "$1" | tr -d '\n')" |
  grpcurl -plaintext -emit-defaults -d @ "${2:-127.0.0.1:50051}" endoserve.v1.FrameAnalysis/AnalyzeFrame
