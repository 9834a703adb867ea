import os
import subprocess
import sys

import pytest

CALLER = """
{import_statement}
from firstpath.utils.jit.decorators import jit_kernel

@jit_kernel
def read_element(array, index):
    return array[index] + {callee}()
"""
CALLEE = """
from firstpath.utils.jit.decorators import jit_helper

OFFSET = 1
UNUSED = 5

@jit_helper
def get_offset():
    return OFFSET * 1000
"""
SCRIPT = """
import logging, sys, numpy as np
logging.basicConfig(level="INFO")
from package.caller import read_element
print(read_element(np.arange(8)[:4], int(sys.argv[1])))
"""
IMPORTS = [
    ("from package.callee import get_offset", "get_offset"),
    ("from .callee import get_offset as renamed", "renamed"),
    ("from . import callee", "callee.get_offset"),
    ("import package.callee", "package.callee.get_offset"),
]


@pytest.fixture
def package(tmp_path):
    """A package with a kernel that calls a helper in another file."""
    directory = tmp_path / "package"
    directory.mkdir()
    (directory / "caller.py").write_text(CALLER.format(import_statement=IMPORTS[0][0], callee=IMPORTS[0][1]))
    (directory / "callee.py").write_text(CALLEE)
    return directory


def run_python(package, *arguments, **environment):
    environment = os.environ | {"NUMBA_CACHE_DIR": "", "NUMBA_BOUNDSCHECK": "0"} | environment
    command = [sys.executable, "-B", "-c", *arguments]
    return subprocess.run(command, cwd=package.parent, env=environment, capture_output=True, text=True)


def run_kernel(package, **environment):
    """Return the kernel's output, and whether it was compiled."""
    process = run_python(package, SCRIPT, "0", **environment)
    return process.stdout.strip(), "compiling read_element" in process.stderr


def test_cache_is_invalidated_only_by_reachable_changes(package):
    assert run_kernel(package) == ("1000", True)
    documented = CALLEE.replace("    return", '    """A docstring."""\n    # A comment.\n    return')
    (package / "callee.py").write_text(documented.replace("UNUSED = 5", "UNUSED = 6"))
    (package / "caller.py").write_text("\n\n" + (package / "caller.py").read_text())
    assert run_kernel(package) == ("1000", False)
    (package / "callee.py").write_text(CALLEE.replace("1000", "2000"))
    assert run_kernel(package) == ("2000", True)


@pytest.mark.parametrize(("import_statement", "callee"), IMPORTS)
def test_digest_follows_every_import_spelling(package, import_statement, callee):
    (package / "caller.py").write_text(CALLER.format(import_statement=import_statement, callee=callee))
    script = """
from firstpath.utils.jit.cache_key import compute_digest
from package import callee, caller
before = compute_digest(caller.read_element)
callee.UNUSED += 1
print(compute_digest(caller.read_element) == before)
callee.OFFSET += 1
print(compute_digest(caller.read_element) == before)
"""
    assert run_python(package, script).stdout.split() == ["True", "False"]


@pytest.mark.parametrize("retained_fraction", [0.0, 0.5])
def test_damaged_cache_file_is_a_miss(package, retained_fraction):
    run_kernel(package)
    (path,) = package.glob("__pycache__/*.nbc")
    os.truncate(path, int(retained_fraction * path.stat().st_size))
    assert [run_kernel(package), run_kernel(package)] == [("1000", True), ("1000", False)]


def test_bounds_checking_does_not_load_unchecked_kernels(package):
    assert run_python(package, SCRIPT, "5").stdout.strip() == "1005"
    assert "IndexError" in run_python(package, SCRIPT, "5", NUMBA_BOUNDSCHECK="1").stderr


def test_kernels_run_without_a_writable_directory(package):
    (package / "__pycache__").write_text("a regular file blocks the directory, even for root")
    assert run_kernel(package, HOME=os.devnull, XDG_CACHE_HOME=os.devnull)[0] == "1000"


def test_compiled_and_cached_kernels_give_identical_results(tmp_path):
    """A sweep's workers load from the cache what its client compiled, and must agree with it."""
    script = """
import hashlib, firstpath as fp
site = fp.simulate()
print(hashlib.sha256(fp.Locator(site.anchors).locate_many(site.ranges).position.tobytes()).hexdigest())
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    compiled, cached = (
        subprocess.check_output([sys.executable, "-c", script], env=environment) for _ in range(2)
    )
    assert compiled == cached
