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
      # The compilers need places to write, and the root file system is read-only.
      TRITON_CACHE_DIR: /data/code/triton
      TMPDIR: /dev/shm
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu, compute, utility]
