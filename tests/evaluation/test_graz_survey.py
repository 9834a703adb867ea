import subprocess
import sys
from pathlib import Path

import pandas as pd

TOOL = Path(__file__).parents[2] / "tools/graz_survey.py"


def run_converter(published, survey):
    return subprocess.run([sys.executable, TOOL, published, survey], capture_output=True, text=True)


def test_the_published_file_becomes_the_survey(data, tmp_path):
    run_converter(data / "graz/meta_University.csv", tmp_path / "graz.csv").check_returncode()
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "graz.csv"), pd.read_csv(data / "graz/survey.csv"))


def test_another_file_is_refused(tmp_path):
    (tmp_path / "other.csv").write_text("a,b\n1,2\n")
    result = run_converter(tmp_path / "other.csv", tmp_path / "graz.csv")
    assert "msid" in result.stderr
    assert "Traceback" not in result.stderr
