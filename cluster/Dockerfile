# The image of every node. From the top of the clone:
#   docker build -f cluster/Dockerfile -t privtune .
# torch's wheel brings CUDA with it, so the host needs the NVIDIA driver alone.
FROM python:3.11-slim
# KubeRay's probes call wget. On a GPU, torch compiles some kernels when it first uses them.
RUN apt-get update && apt-get install -y --no-install-recommends wget gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/* && useradd --create-home --uid 1000 ray
RUN --mount=target=/source,readwrite pip install --no-cache-dir /source
ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the NVIDIA driver here, and does not tell the linker.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin
USER ray
WORKDIR /home/ray
