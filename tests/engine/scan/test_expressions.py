"""A property test: on drawn expressions and hostile rows, the direct scan gives what Spark gives."""

import random
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

import rds_spark as rds
from rds_spark.engine.jvm import FunctionCall, file_scan
from rds_spark.engine.scan.driver import direct_scan
from rds_spark.engine.scan.functions import FUNCTIONS
from rds_spark.engine.scan.reading import ParquetReader
from rds_spark.engine.scan.splits import Piece
from rds_spark.engine.source import ScanFallback

ROWS, HOUR = 240, 3600 * 10**6
# Around changes of the clocks: New York's in 2024 and 2500, Sao Paulo's at midnight, Lord Howe's half hour,
# and the day that Apia skipped.
CHANGES = [1710054000, 1730613600, 16731154800, 1541300400, 1550368800, 1712415600, 1728142200, 1325239200]
MOMENTS = [
    it * 10**6 + step * HOUR // 2 + tick for it in CHANGES for step in range(-4, 5) for tick in (-1, 0)
]
POOLS = {
    "int": (pa.int32(), [0, 1, -1, 2, 7, -7, 900, 2**31 - 1, -(2**31)]),
    "long": (pa.int64(), [0, 1, -1, 3, 2**53 + 1, 2**63 - 1, -(2**63)]),
    "double": (pa.float64(), [0.0, -0.0, 1.0, -2.5, 0.1, 1e308, float("nan"), float("inf"), -float("inf")]),
    "string": (pa.string(), ["", "a", "A", "ab", "é", "éa", "日本", "\U0001f600", "\uff5e", "%"]),
    "bool": (pa.bool_(), [True, False]),
    "date": (pa.date32(), [0, -1, 17839, 15338, 19792, 19782, 11016, -25508, -719162, 2932896]),
    "ts": (pa.timestamp("us", "UTC"), [*MOMENTS, -1, -3 * 10**15, 25 * 10**16, -(10**17)]),
}
LITERALS = {
    "int": ["0", "-1", "7", "2147483647"],
    "long": ["0L", "3L", "-9223372036854775808L"],
    "double": ["0D", "-0D", "0.1D", "double('NaN')"],
    "string": ["''", "'a'", "'é'", "'\uff5e'"],
    "bool": ["true", "boolean(NULL)"],
    "date": ["DATE'2018-11-04'", "DATE'1970-01-01'"],
    "ts": ["TIMESTAMP'2024-03-10 02:30:00'", "TIMESTAMP'2024-11-03 01:30:00'"],
}
# {T} is any one type, and {N} any one type of numbers.
FORMS = {
    "bool": [
        *(f"{{T}} {it} {{T}}" for it in ("=", "<=>", "<", ">", "<=", ">=", "!=")),
        *("{T} IS NULL", "{T} IS NOT NULL", "isnan({double})", "NOT {bool}", "{bool} AND {bool}"),
        *("{bool} OR {bool}", "{int} IN (1, 7)", "{long} NOT IN (3, NULL)", "{string} IN ('a', 'é', '')"),
        *("{int} IN (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, NULL)", "{int} < 0.5", "{string} LIKE 'é%'"),
        *("{string} LIKE '%a'", "contains({string}, 'b')", "{date} < {ts}", "{long} >= {double}"),
        *("{string} IN ('a', 'b', 'c', 'd', 'e', 'f', 'g', 'h', 'i', 'j', '日本')", "float({double}) = 0.1F"),
    ],
    "int": [
        *("{int} % {int}", "pmod({int}, {int})", "int({long})", "int({bool})", "datediff({date}, {date})"),
        *(f"{it}({{date}})" for it in ("year", "quarter", "month", "day", "dayofweek")),
        *("hour({ts})", "minute({ts})", "int(tinyint({int}) + 100Y)"),
    ],
    "long": ["{long} % {long}", "pmod({long}, {long})", "bigint({int})", "bigint({ts})"],
    "double": ["{N} / {N}", "double({N})", "double(float({long}) * 3F)"],
    "string": ["concat({string}, {string})", "string({long})"],
    "date": ["to_date({ts})", "date_add({date}, 45)", "date_sub({date}, 1)", "trunc({date}, 'MM')"],
    "ts": [
        "timestamp({date})",
        *(f"date_trunc('{it}', {{ts}})" for it in ("year", "quarter", "week", "DAY", "hour", "minute")),
    ],
}
OF_NUMBERS = ["{S} + {S}", "{S} - {S}", "{S} * {S}", "- {S}", "abs({S})"]
OF_ANY = ["if({bool}, {S}, {S})", "coalesce({S}, {S})", "CASE WHEN {bool} THEN {S} WHEN {bool} THEN {S} END"]
GUARDED = [
    "CASE WHEN int1 != 0 THEN int2 / int1 ELSE 0 END",
    "int1 BETWEEN -9 AND 9 AND int1 * 1000 > 5",
    "int1 NOT BETWEEN -9 AND 9 OR int1 * 1001 > 5",
    "coalesce(nullif(int1, 7), int1 * 1002)",
    "if(int1 BETWEEN -9 AND 9, int1, NULL) + int1 * 1003",
]


def draw(choose, kind, depth):
    """Below depth 0 there are only columns, which the optimizer cannot fold."""
    if depth <= 0 or choose.random() < 0.15:
        columns = [f"{kind}1", f"{kind}2", f"r.{kind}", *(["part"] if kind == "int" else [])]
        return choose.choice(columns if depth < 0 or choose.random() < 0.8 else LITERALS[kind])
    forms = FORMS[kind] + OF_ANY + OF_NUMBERS * (kind in ("int", "long", "double"))
    return fill(choose, choose.choice(forms), kind, depth)


def fill(choose, form, kind, depth):
    kinds = {"S": kind, "T": choose.choice(list(POOLS)), "N": choose.choice(["int", "long", "double"])}
    return "(" + re.sub(r"{(\w+)}", lambda it: draw(choose, kinds.get(it[1], it[1]), depth - 1), form) + ")"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root, choose = tmp_path_factory.mktemp("hostile"), random.Random(0)

    def column(kind):
        data_type, pool = POOLS[kind]
        return pa.array(
            [None if choose.random() < 0.1 else choose.choice(pool) for _ in range(ROWS)], data_type
        )

    for part in (0, 5):
        nulls = pa.array([choose.random() < 0.1 for _ in range(ROWS)])
        record = pa.StructArray.from_arrays([column(kind) for kind in POOLS], list(POOLS), mask=nulls)
        columns = {f"{kind}{at}": column(kind) for kind in POOLS for at in (1, 2)}
        table = pa.table({"id": range(part * ROWS, (part + 1) * ROWS), "r": record, **columns})
        (root / f"part={part}").mkdir()
        # Spark skips row groups by statistics of floats that leave out NaN, so those have none.
        described = [name for name in columns if "double" not in name]
        options = {"row_group_size": 100, "use_dictionary": not part, "write_statistics": described}
        pq.write_table(table, root / f"part={part}" / "a.parquet", **options)
    return str(root)


@pytest.fixture
def table(spark, folder):
    def read(ansi, zone):
        session = spark.newSession()
        for key, value in {"ansi.enabled": ansi, "session.timeZone": zone}.items():
            session.conf.set(f"spark.sql.{key}", value)
        for kind in ("datetime", "int96"):
            session.conf.set(f"spark.sql.parquet.{kind}RebaseModeInRead", "CORRECTED")
        return session.read.parquet(folder)

    return read


def ours(df):
    """Read in this process, which spares each expression a job."""
    scan = direct_scan(df, {name: name for name in df.columns})
    batches = ParquetReader(scan._request).read(Piece(file, 0, 1) for file in scan._files)
    plain = {pa.date32(): pa.int32(), pa.timestamp("us", "UTC"): pa.int64()}
    columns = ([it.view(plain.get(it.type, it.type)).to_pylist() for it in batch] for batch in batches)
    return sorted((row for batch in columns for row in zip(*batch, strict=True)), key=lambda row: row[0])


def sparks(df):
    plain = {"date": "unix_date({})", "timestamp": "unix_micros({})"}
    rows = df.selectExpr(*(plain.get(kind, "{}").format(name) for name, kind in df.dtypes)).collect()
    return sorted(map(tuple, rows), key=lambda row: row[0])


def compare(df, expressions, condition="true"):
    """Return whether there was a result to compare: one of ours must be Spark's, and so must a failure."""
    df = df.where(condition).selectExpr("id", *(f"{it} AS c{at}" for at, it in enumerate(expressions)))
    try:
        found = ours(df)
    except ScanFallback:
        with pytest.raises(Exception, match=r"(?i)overflow|by.zero"):
            sparks(df)
        return False
    expected = sparks(df)
    assert [row[0] for row in found] == [row[0] for row in expected], condition
    for at, expression in enumerate(expressions, 1):
        assert [repr(row[at]) for row in found] == [repr(row[at]) for row in expected], expression
    return True


ZONES = ["UTC", "America/New_York", "America/Sao_Paulo", "Australia/Lord_Howe", "Pacific/Apia", "+05:45"]


@pytest.mark.parametrize("zone", ZONES)
def test_every_form_and_drawn_nestings(table, zone):
    choose, df = random.Random(zone), table(False, zone)
    forms = [(kind, it) for kind in FORMS for it in FORMS[kind] + OF_ANY]
    forms += [(kind, it) for kind in ("int", "long", "double") for it in OF_NUMBERS]
    assert compare(df, [fill(choose, form, kind, 0) for kind, form in forms])
    for _ in range(3):
        nested = [draw(choose, choose.choice(list(POOLS)), 3) for _ in range(12)]
        assert compare(df, nested, f"{draw(choose, 'bool', 2)} OR id % 5 = 0")


def test_drawn_filters(table):
    choose, df = random.Random(1), table(False, "America/New_York")
    for kind, literals in LITERALS.items():
        for operator in choose.sample(["=", "<", ">="], 2):
            assert compare(df, ["string1"], f"{kind}1 {operator} {literals[0]} OR {kind}2 = {literals[0]}")


def test_ansi_fails_only_where_spark_does(table):
    df = table(True, "UTC")
    assert compare(df, GUARDED)
    assert compare(df, ["int1 * 1000", "5 % int1"], "int1 BETWEEN 1 AND 9 AND int1 * 1000 > 1000")
    assert compare(df, ["INT1"], "(int1 != 0 OR nullif(int1, 0) > int2) AND 10 / Int1 > 1")
    for failing in ("int1 + 1", "long1 * 2", "- int1", "abs(long1)", "int(long1)", "1 / double1", "5 % int1"):
        assert not compare(df, [failing])


def test_the_forms_reach_every_function(table):
    choose, df = random.Random(3), table(False, "UTC")
    forms = [(kind, it) for kind in FORMS for it in FORMS[kind] + OF_ANY] + [("int", it) for it in OF_NUMBERS]
    df = df.selectExpr(*(fill(choose, form, kind, 0) for kind, form in forms * 3))
    (query,) = file_scan(df, lambda: df)[0].queries
    assert {it.function for it in query.nodes if isinstance(it, FunctionCall)} == set(FUNCTIONS)


@pytest.mark.parametrize(
    "expression", ["upper(string1)", "try_add(int1, 1)", "int(double1)", "double1 IN (0, 1)"]
)
def test_other_expressions_take_the_bridge(table, expression):
    assert rds.explain(table(False, "UTC"), F.expr(expression)).source == "bridge"


def test_collated_strings_take_the_bridge(spark, folder):
    if spark.version < "4":
        pytest.skip("collations came with Spark 4")
    df = spark.read.schema("string1 string collate UTF8_LCASE").parquet(folder)
    assert rds.explain(df.where("string1 = 'a'"), "string1").source == "bridge"
