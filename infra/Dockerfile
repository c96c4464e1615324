# One image for Ray's nodes and for MLflow. From the repository's root:
#
#   docker build -f infra/Dockerfile -t raycap:cpu .
#   docker build -f infra/Dockerfile -t raycap:cuda --build-arg TORCH=cu132 .
#
# torch's CUDA build brings its own libraries, so both start from the same base.
FROM python:3.14-slim-trixie

# Java is for METEOR, and KubeRay's probes call wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends default-jre-headless wget \
    && rm -rf /var/lib/apt/lists/* \
    && pip install --no-cache-dir uv

ARG TORCH=cpu
ENV UV_SYSTEM_PYTHON=1 UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 UV_TORCH_BACKEND=$TORCH

# Dependencies first, so that a change to raycap rebuilds only the last layers.
WORKDIR /src
COPY pyproject.toml constraints.txt ./
RUN uv pip install --constraints constraints.txt --requirements pyproject.toml psycopg2-binary
COPY . .
RUN uv pip install --no-deps . && useradd --create-home --uid 1000 raycap

USER 1000
WORKDIR /home/raycap
ENV RAY_USAGE_STATS_ENABLED=0 MLFLOW_DISABLE_TELEMETRY=true \
    RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH=raycap.serve.proxy.middlewares
CMD ["raycap", "--help"]
