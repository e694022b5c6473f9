#!/usr/bin/env bash
# Installs a real tritonserver, from NVIDIA's PyTriton wheel, for machines without Docker.
# Usage: install.sh UV PYTHON DIRECTORY
set -euo pipefail
uv=$1 python=$2 directory=$3 script_directory=$(cd "$(dirname "$0")" && pwd)

"$uv" venv --quiet --clear --python "$python" "$directory"
"$uv" pip install --quiet --python "$directory" -r "$script_directory/requirements.txt"
"$uv" pip install --quiet --python "$directory" --no-deps nvidia-pytriton==0.7.0

server=$(echo "$directory"/lib/python*/site-packages/pytriton/tritonserver)
version=$("$directory/bin/python" -c 'import sysconfig; print(sysconfig.get_python_version())')
install "$server/python_backend_stubs/$version/triton_python_backend_stub" "$server/backends/python/"
# The wheel has no native backends, so model.py emulates them.
for backend in onnxruntime openvino pytorch; do
  mkdir -p "$server/backends/$backend"
  cp "$script_directory/model.py" "$server/backends/$backend/model.py"
done
