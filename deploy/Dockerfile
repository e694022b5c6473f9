# Builds both images from one source, so that they always hold the same models:
#   --target orchestrator, and --target triton.
# The full image has the C++ compiler that pyjpegls needs.
FROM python:3.14-trixie AS installed
ENV ORT_DISABLE_TELEMETRY=1 OPENVINO_TELEMETRY_OPTOUT=1 UV_PROJECT_ENVIRONMENT=/opt/endoserve
RUN pip install --no-cache-dir uv==0.14.0
WORKDIR /source
COPY pyproject.toml uv.lock README.md ./
COPY protos protos
COPY services services
COPY model_store model_store
RUN uv sync --frozen --no-dev --no-editable --no-cache

FROM installed AS repository
# fp16 for GPUs, or fp32 for CPUs.
ARG PRECISION=fp16
RUN uv sync --frozen --no-dev --no-editable --no-cache --extra train
COPY deploy/triton/write-repositories.sh ./
# The image holds every profile, so that it can serve both sides of a rollout.
RUN export PATH=/opt/endoserve/bin:$PATH \
 && endoserve-train export --model-store model_store \
 && ./write-repositories.sh /models model_store/profiles/*.json \
      -- --model-store model_store --precision "$PRECISION"

# Triton 2.76 with CUDA 13.5. On a GPU it requires compute capability 7.5 (T4) or later, and a
# driver that supports CUDA 13.
FROM nvcr.io/nvidia/tritonserver:26.12-py3 AS triton
ENV ORT_DISABLE_TELEMETRY=1 OPENVINO_TELEMETRY_OPTOUT=1 AWS_EC2_METADATA_DISABLED=true
COPY --from=repository /models /models
USER 10001:10001
CMD ["tritonserver", "--model-repository=/models/profiles/cluster", "--allow-http=false"]

FROM python:3.14-slim-trixie AS orchestrator
ENV PATH=/opt/endoserve/bin:$PATH ORT_DISABLE_TELEMETRY=1 OPENVINO_TELEMETRY_OPTOUT=1
# `endoserve live` loads libsrt for an srt:// source.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends libsrt1.5-gnutls \
 && rm -rf /var/lib/apt/lists/*
COPY --from=installed /opt/endoserve /opt/endoserve
USER 10001:10001
EXPOSE 50051 8080
ENTRYPOINT ["endoserve"]
CMD ["serve"]
