import pyarrow as pa
import pytest

from rds_spark.core.grouping import group_codes


@pytest.mark.parametrize(
    "column",
    [
        pa.array([127, -128, 5] * 100, pa.int8()),
        pa.array([9, 2**63 - 1, 2**63 - 3, 2**63 - 1, 2**63 - 3]).slice(1),
        pa.array([-(2**63), 2**63 - 1, -(2**63)]),
        pa.array([3, 1, 3, 1], pa.date32()),
        pa.array([0, None, 0, 1]),
        pa.array([], pa.int32()),
    ],
)
def test_rows_share_a_code_exactly_if_they_are_equal(column):
    codes, count = group_codes([column])
    rows = column.to_pylist()
    assert set(codes.tolist()) == set(range(count))
    assert len(set(rows)) == len(set(zip(rows, codes.tolist(), strict=True))) == count
