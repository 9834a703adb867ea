"""The container format of a model file, as in docs/model-file.md. Nothing in a file is ever executed."""

import hashlib
import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from firstpath.core.arrays import Array
from firstpath.core.errors import InputError
from firstpath.core.limits import MAX_MODEL_BYTES
from firstpath.utils.atomic_write import FilePath, write_atomically

FORMAT_VERSION = 2  # the newest; every earlier one is read too
_SIGNATURE_PATTERN = re.compile(rb"firstpath-model (\d{1,6}) (\w*)")
_DTYPES = {"f": "<f8", "i": "<i8"}


def write_model_file(
    path: FilePath, version: int, metadata: Mapping[str, Any], arrays: Mapping[str, Array]
) -> None:
    dtype_codes = {name: "f" if array.dtype.kind == "f" else "i" for name, array in arrays.items()}
    index = [[name, dtype_codes[name], array.shape] for name, array in arrays.items()]
    body = json.dumps({**metadata, "arrays": index}).encode() + b"\n"
    body += b"".join(array.astype(_DTYPES[dtype_codes[name]]).tobytes() for name, array in arrays.items())
    content = f"firstpath-model {version} {hashlib.sha256(body).hexdigest()}\n".encode() + body
    if len(content) > MAX_MODEL_BYTES:
        raise InputError(f"the model is larger than the limit of {MAX_MODEL_BYTES >> 20} MiB")
    with write_atomically(path) as file:
        file.write(content)


def read_model_file(path: FilePath) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the metadata and arrays. Malformed contents raise ValueError or similar."""
    with Path(path).open("rb") as file:
        signature = _SIGNATURE_PATTERN.match(file.readline(200))
        if not signature:
            raise InputError("it is not a firstpath model; `firstpath fit` makes one")
        if not 1 <= (version := int(signature[1])) <= FORMAT_VERSION:
            raise InputError(
                f"its format version {version} is not in [1, {FORMAT_VERSION}]; upgrade firstpath"
            )
        body = file.read(MAX_MODEL_BYTES)
        if file.read(1):
            raise InputError(f"it is larger than the limit of {MAX_MODEL_BYTES >> 20} MiB")
    if hashlib.sha256(body).hexdigest().encode() != signature[2]:
        raise InputError("it is truncated or altered (checksum mismatch); copy or fit it again")

    header, _, data = body.partition(b"\n")
    metadata, arrays, start = json.loads(header), {}, 0
    for name, dtype_code, shape in metadata.pop("arrays"):
        if not all(isinstance(size, int) and size >= 0 for size in shape):
            raise ValueError(f"array {name} has the invalid shape {shape}")
        arrays[name] = np.frombuffer(data, _DTYPES[dtype_code], math.prod(shape), start).reshape(shape).copy()
        start += arrays[name].nbytes
    return metadata, arrays
