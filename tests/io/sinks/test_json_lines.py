import math

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from firstpath.core.fix_layout import FIX_SIZE, RADIUS95, RANGES_USED, STATUS
from firstpath.core.fixes import Fix, Fixes
from firstpath.core.id_validation import MAX_ID_CHARACTERS
from firstpath.io.devices.base import RangeMessage
from firstpath.io.rounds.assembler import RoundAssembler
from firstpath.io.sinks.json_lines import FixEncoder, encode_range_lines, to_fix_records
from firstpath.io.sinks.kernels import MAX_MAGNITUDE
from tests.gateway.helpers import parse_json_lines

TAG = 'a"x":nan\\ö'
ROUNDS = RoundAssembler(None).assemble_messages(
    [[RangeMessage(TAG, ("10", "0010"), {"range_m": [2.5, 3.0]}, 1.8e9 + 0.25)]]
)


@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize("tracked", [False, True])
def test_a_line_has_the_fields_of_a_table(dimensions, tracked):
    values = np.arange(FIX_SIZE)[None] + 0.5
    values[0, [0, RADIUS95, RANGES_USED, STATUS]] = math.nan, math.inf, 4, 5
    fixes = Fixes(values, dimensions)
    (line,) = FixEncoder(dimensions, tracked).encode_records(to_fix_records(ROUNDS, fixes))
    expected = {name: column[0] for name, column in fixes.to_dict(include_velocity=tracked).items()}
    expected = {
        name: None if isinstance(v, float) and not math.isfinite(v) else v for name, v in expected.items()
    }
    assert parse_json_lines(line) == [{"round": 0, "time_s": 1.8e9 + 0.25, "tag": TAG} | expected]


@given(
    records=st.lists(
        st.tuples(
            st.integers(0, 2**53),
            st.floats(-1e18, 1e18) | st.integers(0, 4 * 10**15).map(lambda microseconds: microseconds / 1e6),
            st.text(max_size=8),
            st.lists(st.floats() | st.floats(-100, 100), min_size=FIX_SIZE, max_size=FIX_SIZE),
        ),
        max_size=3,
    )
)
@example(records=[(0, 0.0, "\U0001f600" * 2 * MAX_ID_CHARACTERS, [-1.2345678901234567e299] * FIX_SIZE)])
def test_lines_match_the_json_module_to_the_stated_decimals(records):
    for *_, values in records:
        values[RANGES_USED], values[STATUS] = 64, 2
    lines = FixEncoder(3, True).encode_records([(*r[:3], np.array(r[3]).tobytes()) for r in records])
    for (number, time_s, tag, values), fields in zip(
        records, parse_json_lines(b"".join(lines).decode()), strict=True
    ):
        assert [fields.pop(name) for name in ("round", "time_s", "tag")] == [number, time_s, tag]
        for name, value in Fix(np.array(values), 3).to_dict(True).items():
            if not isinstance(value, float):
                assert repr(fields[name]) == repr(value)
            elif abs(value) < MAX_MAGNITUDE:
                tolerance = 5.1e-13 if name.startswith("cov") else 5.1e-7
                assert fields[name] == pytest.approx(value, rel=1e-12, abs=tolerance)
            else:
                assert fields[name] is None


def test_ranges_are_shown_by_id():
    assert parse_json_lines(encode_range_lines(ROUNDS)[0])[0]["ranges_m"] == {"10": 2.5, "0010": 3.0}
