"""The disk cache of compiled kernels: one content-addressed file for each kernel and signature.

Numba's own cache misses an edit to a callee in another file, and raises on a damaged file.
"""

import contextlib
import hashlib
import logging
import pickle
import sys
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import caching, serialize
from numba.core.runtime import rtsys

from firstpath.utils.atomic_write import write_atomically
from firstpath.utils.jit.cache_key import compute_digest

_CHECKSUM_SIZE = hashlib.sha256().digest_size
_logger = logging.getLogger("firstpath.compile")


class KernelCache(caching.FunctionCache):
    """The cache of one kernel. Construction raises RuntimeError if no directory is writable."""

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Return the compiled kernel, or None on a miss. Any failure to load is a miss."""
        path = self._get_path(signature, target_context.codegen())
        # Loading needs only the runtime. Numba's own cache also imports all its implementations, and SciPy.
        rtsys.initialize(target_context)
        with contextlib.suppress(Exception):
            content = path.read_bytes()
            checksum, payload = content[:_CHECKSUM_SIZE], content[_CHECKSUM_SIZE:]
            if hashlib.sha256(payload).digest() == checksum:  # LLVM aborts on damaged object code
                return self._impl.rebuild(target_context, pickle.loads(payload))
        _logger.info("compiling %s", self._py_func.__name__)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Store a compiled kernel. A failed write only costs the next process a compilation."""
        if not self._impl.check_cachable(compiled):
            return
        path = self._get_path(signature, compiled.codegen)
        payload = serialize.dumps(self._impl.reduce(compiled))
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with write_atomically(path) as file:
                file.write(hashlib.sha256(payload).digest() + payload)

    def _get_path(self, signature: Any, codegen: Any) -> Path:
        function = self._py_func
        name = f"{function.__module__}.{function.__name__}"
        versions = sys.implementation.cache_tag, numba.__version__, np.__version__
        target = codegen.magic_tuple(), numba.config.BOUNDSCHECK, repr(numba.config.OPT)
        digest = compute_digest(function, signature, versions, target)
        # The key does not depend on the installation's path, so installations can share NUMBA_CACHE_DIR.
        return Path(numba.config.CACHE_DIR or self.cache_path, f"{name}-{digest[:32]}.nbc")
