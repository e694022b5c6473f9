#!/usr/bin/env bash
# Runs the tritonserver that install.sh installed in .tools/triton. Arguments override the defaults.
set -euo pipefail
directory=$(cd "$(dirname "$0")/../../.tools/triton" && pwd)
server=$(echo "$directory"/lib/python*/site-packages/pytriton/tritonserver)
libdir=$("$directory/bin/python" -c 'import sysconfig; print(sysconfig.get_config_var("LIBDIR"))')

export PATH="$directory/bin:$PATH" LD_LIBRARY_PATH="$libdir${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
export ORT_DISABLE_TELEMETRY=1 OPENVINO_TELEMETRY_OPTOUT=1 AWS_EC2_METADATA_DISABLED=true
exec "$server/bin/tritonserver" --backend-directory "$server/backends" --allow-gpu-metrics=false \
  --allow-http=false --grpc-address 127.0.0.1 --metrics-address 127.0.0.1 "$@"
