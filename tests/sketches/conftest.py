import datetime as dt
from decimal import Decimal

import pytest

UTC = dt.timezone.utc
KEYS = {
    "tinyint": [0, -1, 127],
    "int": [0, -1, 2**31 - 1],
    "bigint": [0, -(2**63), 2**53 + 1],
    "float": [0.0, -0.0, 1.5, float("nan"), float("inf")],
    "double": [0.1, -0.0, float("nan"), -1e300, 5e-324],
    "decimal(38,10)": [
        Decimal(0),
        Decimal("-1.5"),
        Decimal("1e-10"),
        Decimal("1234567890123456789012345000"),
    ],
    "string": ["", "a", "naïve 東京", "x" * 100],
    "binary": [b"", b"\xff\x00", bytes(range(70))],
    "boolean": [True, False],
    "date": [dt.date(1970, 1, 1), dt.date(1969, 12, 31), dt.date(2262, 1, 1)],
    "timestamp": [
        dt.datetime(2024, 11, 3, hour, 30, 0, 1, UTC) for hour in (5, 6)
    ],  # New York's 01:30, twice
    "timestamp_ntz": [dt.datetime(2024, 3, 10, 2, 30), dt.datetime(1969, 1, 1, 0, 0, 0, 999_999)],
}


@pytest.fixture(scope="session")
def typed_keys():
    """Awkward values of every key type, with nulls, as columns of equal length."""
    return {kind: values + [None] * (6 - len(values)) for kind, values in KEYS.items()}


@pytest.fixture
def typed_table(spark, typed_keys):
    """`typed_keys` as a DataFrame, in a session zone that has daylight saving."""
    zone = spark.conf.get("spark.sql.session.timeZone")
    spark.conf.set("spark.sql.session.timeZone", "America/New_York")
    schema = ", ".join(f"`{kind}` {kind}" for kind in typed_keys)
    yield spark.createDataFrame(list(zip(*typed_keys.values(), strict=True)), schema)
    spark.conf.set("spark.sql.session.timeZone", zone)
