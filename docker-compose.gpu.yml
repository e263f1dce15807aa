# Gives the workers a GPU: docker compose -f docker-compose.yml -f docker-compose.gpu.yml up --build
# The host needs the NVIDIA Container Toolkit.
services:
  worker:
    build:
      context: .
      args:
        # Not a slim image: Triton builds its launcher with a C compiler when it first runs.
        BASE_IMAGE: ${GPU_BASE_IMAGE:-python:3.12}
        EXTRAS: cluster,gpu
    image: tilemul-gpu
    environment:
      TILEMUL_MAX_DEVICE_BYTES: ${TILEMUL_MAX_DEVICE_BYTES:-}
      # Triton loads its launcher from here. The root file system is read-only, and /tmp is mounted noexec.
      TRITON_CACHE_DIR: /data/code/triton
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu, compute, utility]
