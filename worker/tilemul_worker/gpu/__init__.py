"""Products on NVIDIA GPUs. Only `devices` and `plan` can be imported without the extra `gpu`."""
