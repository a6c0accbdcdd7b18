"""Reads stored files without the project's own readers."""

import json

import safetensors


def read_tensors(path):
    with safetensors.safe_open(path, "numpy") as file:
        names = file.keys()
        return {n: file.get_tensor(n) for n in names}, json.loads(file.metadata()["lbow_jax"])
