"""Feed the model loader corrupted files with valid checksums: `fuzz_model_file.py SECONDS [SEED]`.

Each must be refused with an InputError, or else load and give a fix. Set NUMBA_BOUNDSCHECK=1 to have
the kernels check their indices too.
"""

import hashlib
import json
import random
import struct
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import firstpath as fp
from firstpath.core.measurements import DIAGNOSTICS
from firstpath.error_models.model_file import FORMAT_VERSION
from firstpath.error_models.registry import METHODS

EDGE_VALUES = [None, True, -1, 0, 1, 2, 7, 10**30, 1.5, "", "range", "i", "f", "adaptive", [], [0], [[]], {}]
EDGE_NUMBERS = [0.0, -1.0, 1e-300, 1e300, -1e300, np.nan, np.inf, 5e-324, 64.0]


def add_checksum(body):
    return f"firstpath-model {FORMAT_VERSION} {hashlib.sha256(body).hexdigest()}\n".encode() + body


def mutate_value(value, rng):
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return rng.choice(EDGE_VALUES)
    keys = [*value, *["arrays"] * 8] if isinstance(value, dict) else range(len(value))
    value, key = value.copy(), rng.choice(keys)
    if rng.random() < 0.1:
        del value[key]
    else:
        value[key] = mutate_value(value[key], rng)
    return value


def corrupt_file(content, rng):
    _, header, data = content.split(b"\n", 2)
    data = bytearray(data)
    if rng.random() < 0.5:
        header = json.dumps(mutate_value(json.loads(header), rng)).encode()
    elif rng.random() < 0.1:
        del data[rng.randrange(len(data)) :]
    else:
        for _ in range(rng.choice([1, 1, 30])):
            index = int(rng.betavariate(0.2, 0.2) * (len(data) // 8 - 1))  # the small arrays are at the ends
            number = struct.pack("<d", rng.choice(EDGE_NUMBERS)) if rng.random() < 0.7 else rng.randbytes(8)
            data[8 * index : 8 * index + 8] = number
    return add_checksum(header + b"\n" + data)


def is_refused(path):
    """Whether the file is refused. If it is not, it must be safe to use."""
    try:
        model = fp.load(path)
    except fp.InputError:
        return True
    locator = fp.Locator([[0, 0], [6, 0], [6, 4]], model, anchor_ids="ABC")
    given = {name: [-80.0 if "dbm" in name else 90.0] * 3 for name in DIAGNOSTICS}
    fix = locator.locate([2.2, 4.1, 5.0], cir=np.ones((3, 16), np.complex64), **given)
    assert fix.status != "ok" or np.isfinite([*fix.position, fix.radius95_m]).all()
    return False


def main(seconds, seed=0):
    rng, site, outcomes = random.Random(seed), fp.simulate(points=10), []
    with tempfile.TemporaryDirectory() as directory, np.errstate(all="ignore"):
        path, contents = Path(directory, "fuzzed.model"), []
        models = [fp.fit(site.survey, method=method) for method in METHODS]
        anchors = dict(zip(site.anchor_ids, site.anchors, strict=True))
        for model in *models, fp.fit(site.log, anchors=anchors, height=site.height_m):
            model.save(path)
            contents.append(path.read_bytes())
        end = time.process_time() + seconds
        while time.process_time() < end:
            path.write_bytes(corrupt_file(rng.choice(contents), rng))
            outcomes.append(is_refused(path))
    print(f"{len(outcomes):,} files, {sum(outcomes):,} refused, and the rest were safe to use")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
