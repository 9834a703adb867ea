"""The programs in examples/ run, and print what they promise."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"
EXPECTED_OUTPUT = {
    "asyncio_gateway.py": r"cart entered the zone\n.*cart left the zone",
    "custom_method_sweep.py": r"(?s)posterior.*power-gap.*huber",
    "robot_log.py": r"RMSE 0\.[0-5]\d m",
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_example_runs(path, tmp_path):
    result = subprocess.run([sys.executable, path], cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert re.search(EXPECTED_OUTPUT[path.name], result.stdout), result.stdout
