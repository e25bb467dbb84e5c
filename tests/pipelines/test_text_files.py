"""Jobs on CSV and JSON lines: what they compute on is exact, and the rest comes out as it went in."""

import csv
import datetime
import json
import shlex
from pathlib import Path

import pytest

import rds_spark as rds
from rds_spark.pipelines.cli import run_job
from rds_spark.pipelines.reading import check_options
from rds_spark.pipelines.run import Run
from rds_spark.pipelines.uses import Uses

IDS = [str(1234567890123456700 + it) for it in range(100)]


@pytest.fixture
def files(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def files(contents):
        for name, content in contents.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)

    return files


def job(command):
    name, *flags = shlex.split(command)
    return run_job(name, flags)


def rows(path, read=None, **uses):
    return [tuple(row) for row in Run(input=path, read=read or {}).rows(**uses).collect()]


@pytest.mark.parametrize("format", ["csv", "json", "delta", "table", "parquet", "orc", "libsvm"])
def test_a_misspelt_read_option_is_refused(format):
    with pytest.raises(rds.ParameterError, match="no read option 'versionAsof0'"):
        check_options(format, {"versionAsof0": "3"})


def test_a_range_of_versions_needs_the_change_feed():
    check_options("delta", {"startingVersion": 3, "readChangeFeed": True})
    with pytest.raises(rds.ParameterError, match="readChangeFeed=true"):
        check_options("delta", {"startingVersion": 3})


def test_sql_shows_how_it_uses_a_column():
    where = "Zip = 'note' and abs(`a b`) > 1 and lower(ip) like '1%' and day >= '2024' and n is null"
    roles = Uses(compared=[where], features=["x*"]).roles(
        ["zip", "note", "a b", "ip", "day", "n", "x1", "abs"]
    )
    assert {name: role for name, (role,) in roles.items()} == {
        **dict.fromkeys(["zip", "ip", "n"], "key"),
        **dict.fromkeys(["a b", "day"], "compared"),
        "x1": "feature",
    }


@pytest.mark.parametrize("cells", [{10: '"Best ever', 90: 'screen is 27"'}, {10: '"Hello" she said'}])
def test_stray_quotes_swallow_no_row(files, cells):
    expected = [(str(row), cells.get(row, "fine")) for row in range(100)]
    files({"a.tsv": "id\ttext\n" + "".join(f"{id}\t{text}\n" for id, text in expected)})
    with pytest.raises(rds.DataError, match="quote=none"):
        rows("a.tsv")
    assert rows("a.tsv", {"quote": "none"}) == expected


def test_quoted_cells(files):
    files({"a.csv": 'a,b\nAnn,"1 Main St\nSalem, OR"\n', "b.csv": 'a,b\n1,"say \\"hi\\", go"\n'})
    files({"c.csv": 'a,b\n1, "x, y"\n'})
    assert rows("c.csv") == [("1", "x, y")]
    assert rows("a.csv") + rows("b.csv") == [("Ann", "1 Main St\nSalem, OR"), ("1", 'say "hi", go')]


@pytest.mark.parametrize(
    ("name", "cells", "role", "cause"),
    [
        ("a.csv", [*IDS, "1.23457E+18"], "keys", r"1\.23457E\+18"),
        ("a.jsonl", [*IDS, "12.0"], "keys", r"12\.0"),
        ("a.csv", ["2024-01-30", "2024-02-30"], "keys", "2024-02-30"),
        ("a.csv", ["2024-01-30", "1234-56-78"], "compared", "1234-56-78"),
        ("a.csv", ["1/31/24", "2/1/24"], "compared", "1/31/24"),
        ("a.csv", ["$9", "$10"], "compared", r"\$10"),
        ("a.csv", ["1.5", "2", "-", "-", "-"], "features", "'-'"),
        ("a.jsonl", ["1.5", "2", '"n/a"'], "features", "n/a"),
    ],
)
def test_a_cell_that_does_not_convert_is_named(files, name, cells, role, cause):
    lines = ["x", *cells] if name == "a.csv" else [f'{{"x": {it}}}' for it in cells]
    files({name: "\n".join(lines)})
    with pytest.raises(rds.DataError, match=cause):
        rows(name, **{role: ["x"]})
    assert len(set(rows(name, {"text": "x"}, **{role: ["x"]}))) == len(set(cells))


def test_times_without_seconds(files):
    files({"a.csv": "t\n2024-01-30T10:00Z\n2024-01-31T10:00+01:00\n"})
    expected = [datetime.datetime.fromisoformat(f"2024-01-{it}:00+00:00") for it in ("30T10", "31T09")]
    assert [it.timestamp() for (it,) in rows("a.csv", keys=["t"])] == [it.timestamp() for it in expected]


def test_dedup_leaves_every_cell_as_it_was(files):
    head = "id,text,score,phone,price,time,note\n"
    kept = (
        "+2,a b c d,10.50,+4915100000000,1.10,2024-01-30 10:00:00.123456, NA \n"
        "3,e f g h,-1e-3,+4915100000001,10000000.00,2024-02-30,'@name\n"
    )
    files({"a.csv": head + "1,a b c d,9,1,1,1,1\n" + kept})
    job("dedup --input a.csv --column text --id id --keep 'score desc' --output b.csv")
    assert sorted(Path("b.csv").read_text().splitlines()) == sorted((head + kept).splitlines())


def test_a_join_leaves_the_cells_of_both_sides(files):
    files({"a.csv": "k,v\n1.0,1.10\n", "b.csv": "k,v\n1.00,2.20\n2.50,3.30\n"})
    job("join --input a.csv --other b.csv --column k --how right --other-where 'v > 2' --output c.csv")
    assert sorted(Path("c.csv").read_text().split()) == ["1.00,1.10,2.20", "2.50,,3.30", "k,v,v_other"]


def test_json_keeps_its_types_and_digits(files):
    lines = [
        {"id": int(IDS[1]), "s": "1", "u": {"x": 0.5}, "y": 1.5},
        {"id": 12.0, "s": "2", "u": {"x": 2.5}},
    ]
    files({"a.jsonl": "\n".join(map(json.dumps, lines))})
    run = Run(input="a.jsonl", output="b.jsonl", where="u.x < 1 and s < 2")
    run.write(run.rows(written=True))
    assert json.loads(Path("b.jsonl").read_text()) == lines[0] | {"id": IDS[1]}
    assert rows("a.jsonl", keys=["s"])[0][1] == "1"


def test_the_formula_guard_is_undone_on_reading(files):
    keys = ["@name", "+44 20", "''=1", "'plain"]
    files({"a.csv": "\n".join(["k", *keys])})
    for output, guard in (("b.csv", True), ("c.csv", False)):
        run = Run(input="a.csv", read={"formula_guard": "false"}, output=output, formula_guard=guard)
        run.write(run.rows())
    assert Path("b.csv").read_text().splitlines()[1] == "'@name"
    with open("c.csv", newline="") as unguarded:
        assert rows("b.csv") == list(map(tuple, csv.reader(unguarded)))[1:] == [(it,) for it in keys]


def test_a_code_page_and_a_large_cell(files):
    files({"a.csv": "€,b\n5 €,Zoë\n".encode("cp1252"), "b.csv": f'a,b\n"{"x, " * 1_000_000}",2\n'})
    assert rows("a.csv", {"encoding": "cp1252"}, keys=["€"]) == [("5 €", "Zoë")]
    assert [(len(a), b) for a, b in rows("b.csv")] == [(3_000_000, "2")]


def test_a_folder_is_read_by_column_name(files):
    files({"t/day=1/a.csv": ",a,day\n0,5,1\n", "t/day=2/b c.csv": "day,a\n2,6\n"})
    assert sorted(rows("t", keys=["a", "day"]), key=lambda it: it[1]) == [("0", 5, 1), (None, 6, 2)]
    files({"t/day=2/c.csv": "day,b\n2,7\n"})
    with pytest.raises(rds.DataError, match="has the column 'a'"):
        rows("t")


def test_title_rows_and_totals_of_a_folder_are_no_data(files):
    files({f"t/{it}.csv": f"Sales of {it},,\na,b,c\n{it},1,2\n" for it in ("jan", "feb", "mar")})
    assert sorted(rows("t")) == [(it, "1", "2") for it in ("feb", "jan", "mar")]
    files({f"u/{it}.csv": "id,zip_id\nx,1\ny,2\nTotal,3\n" for it in ("jan", "feb")})
    with pytest.raises(rds.DataError, match="sum up"):
        rows("u", {"text": "zip_id"})


def test_a_phone_number_keeps_its_plus_sign(files):
    files({"a.csv": "phone,change\n+4915100000000,+5\n+3361000000,-2\n"})
    run = Run(input="a.csv", where="phone like '+49%' and change > 0")
    assert list(map(tuple, run.rows().collect())) == [("+4915100000000", 5)]


def test_advice_about_the_second_input_can_be_followed(files):
    files({"a.csv": "k\n1\n", "b.csv": "k,v\n1,Zoë\n".encode("cp1252")})
    join = "join --input a.csv --other b.csv --column k --output c.csv"
    with pytest.raises(rds.DataError, match="--other-read encoding=cp1252"):
        job(join)
    assert job(f"{join} --other-read encoding=cp1252")["output_rows"] == 1


def test_no_row_is_left_out_in_silence(files):
    files({"t/a.csv": "x\n1\n", "t/2024/b.csv": "x\n2\n", "a.jsonl": '{"x": "}{"}\n{"x": "1"}{"x": "2"}\n'})
    with pytest.raises(rds.DataError, match=r"2024/b\.csv"):
        rows("t")
    assert sorted(rows("t", {"recursiveFileLookup": "true"})) == [("1",), ("2",)]
    files({"u/day=1/a.csv": "x\n1\n", "u/b.csv": "x\n2\n"})
    with pytest.raises(rds.DataError, match=r"u/b\.csv"):
        rows("u")
    with pytest.raises(rds.DataError, match=r'several JSON values.*"2"'):
        rows("a.jsonl")


def test_appended_cells_take_the_types_of_the_table(files, spark):
    old = spark.sql("SELECT 1L AS n, 0.5D AS x, DATE'2024-01-01' AS day, 'a' AS code")
    old.write.format("delta").save(str(Path("t").resolve()))
    files({"a.csv": "n,x,day,code\n2,3,31.01.2024,1.10\n", "b.csv": "n,x,day,code\n2.5,3,,\n"})
    run = Run(input="a.csv", output="t", append=True, where="code > 1")
    run.write(run.rows(written=True))
    assert max(rows("t")) == (2, 3.0, datetime.date(2024, 1, 31), "1.10")
    with pytest.raises(rds.DataError, match=r"'2\.5', which is not a plain whole number"):
        Run(input="b.csv", output="t", append=True).rows(written=True)
    files({"c.csv": "n,x,day,code\n2,3,30.01.2024,a\n2,3,31.01.2024 10:30,b\n"})
    with pytest.raises(rds.DataError, match="10:30', which is not a plain date"):
        Run(input="c.csv", output="t", append=True).rows(written=True)


def test_only_sketches_that_merge_are_added_to_a_table(files):
    files({"a.csv": "day,user,name\n1,5,a\n1,6,b\n"})
    sketch = "sketch --input a.csv --by day --output t --kind"
    job(f"{sketch} minhash --column user")
    for flags, cause in [
        ("count_min --column user --append", "Count-Min"),
        ("minhash --column user --seed 1 --replace-where 'day = 2'", "seeds"),
        ("minhash --column name --append", "long keys"),
    ]:
        with pytest.raises(rds.IncompatibleError, match=cause):
            job(f"{sketch} {flags}")
    assert job(f"{sketch} minhash --column user --seed 1 --replace-where 'day = 1'")["output_rows"] == 1
