import numpy as np
import pytest

from firstpath.core.errors import InputError
from firstpath.io.tables.anchors import read_anchors


def read_text(directory, text):
    (directory / "anchors.csv").write_bytes(text.encode())
    return read_anchors(directory / "anchors.csv")


@pytest.mark.parametrize(
    "text",
    [
        "anchor,x,y\n0010,0,0.5\n10,6,0\n",
        "\ufeffHall 2\r\n\r\nAnchor ID; X (m); Y (m)\r\n0010; 0; 0,5\r\n;;\r\n10; 6; 0\r\n",
        "y_cm\tname\tx_cm\n50\t0010\t0\n0\t10\t600\n",
        "anchor,anchor_x,anchor_y,anchor_z\n0010,0,0.5,\n10,6,0,\n10,6,0,\n",
        "anchor,x,y\n0010,0,0.5\n10,6,0\n\nTotal,6,0.5\nAverage:,3,0.25\n",
    ],
)
def test_every_form_reads_the_same(tmp_path, text):
    anchors = read_text(tmp_path, text)
    assert (anchors.ids, anchors.positions.tolist()) == (("0010", "10"), [[0, 0.5], [6, 0]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("A,0,0\nB,6,0\n", "no header; add anchor,x,y"),
        ("beacon,east,north\nA,0,0\n", "the header must be anchor,x,y"),
        ("anchor,x,y\nA,8.50001,47.1\nB,8.5003,47.1002\n", "under a millimetre.*degrees"),
        ("anchor,x,y\nA,,\nB,1,2\n", "row 2: x must be given"),
        ("anchor,x,y\n", "no anchors"),
        ("anchor,x,y,z\nA,0,0,2\nB,6,0,\n", "row 3: z must be given"),
        ("anchor,x,y\nA,0,0\nA,6,0\n", "row 3: anchor 'A' is listed twice"),
        ("anchor,x,y\nA,0,0\n,6,0\n", "row 3: anchor is blank"),
        ("anchor,x,y\n+A,0,0\n", "row 2: .* formula"),
        ('anchor,x,y\nA,"1,206",0.5\n', "row 2: x '1,206' may or may not"),
        ("anchor,x,y,z\nA,0,0,0\nB,0,0,0\n", "every anchor is at .*--anchors"),
    ],
)
def test_refusals(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"anchors.csv.*{cause}"):
        read_text(tmp_path, text)


def test_height_is_z_unless_there_is_a_z(tmp_path):
    assert read_text(tmp_path, "anchor,x,y,Height (cm)\nA,1,2,250\n").positions.tolist() == [[1, 2, 2.5]]
    assert read_text(tmp_path, "anchor,x,y,z,height\nA,1,2,3,250\n").positions.tolist() == [[1, 2, 3]]


def test_unknown_coordinates_are_nan_when_allowed(tmp_path):
    (tmp_path / "anchors.csv").write_text("anchor,x,y,z,std_m\nA,0,0,2,0\nB,,,3,\n")
    anchors = read_anchors(tmp_path / "anchors.csv", allow_unknown=True)
    np.testing.assert_array_equal(anchors.positions, [[0, 0, 2], [np.nan, np.nan, 3]])
    np.testing.assert_array_equal(anchors.std_m, [0, np.nan])
