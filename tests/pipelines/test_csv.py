import datetime
import gzip

import pytest

import rds_spark as rds
from rds_spark.pipelines.csv_dialect import sniff
from rds_spark.pipelines.run import Run

CLEAN = "id,city,count,price\n007,Zürich,31,1234.5\n012,NA,45,-0.25\n103,Oslo,27,3\n"
ROWS = [("007", "Zürich", 31, 1234.5), ("012", "NA", 45, -0.25), ("103", "Oslo", 27, 3.0)]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(spark, tmp_path):
    def read(content, name="people [2].csv", features=(), **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return Run(input=str(path), read=options).rows(keys=["hash(*)"], features=features)

    return read


def rows_of(df):
    return [tuple(row) for row in df.collect()]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + GERMAN.replace("\n", "\r\n"),
        "Sales,,,\n,,,\n" + CLEAN.replace("\n012", "\n\n   \n012") + ",,,\n",
        "# Exported today\n" + CLEAN.replace(",", ", ").replace("city", "CITY"),
    ],
    ids=["German Excel", "a title and blank rows", "a comment, spaces and capitals"],
)
def test_a_file_as_people_save_it_gives_the_clean_rows(read, content):
    assert rows_of(read(content).select("id", "city", "count", "price")) == ROWS


def test_compressed_and_other_encodings(read):
    assert rows_of(read(gzip.compress(CLEAN.encode()), "people.CSV.gz")) == ROWS
    assert rows_of(read(CLEAN.encode("latin-1"), encoding="iso-8859-1")) == ROWS
    assert rows_of(read(CLEAN.encode("utf-16"), encoding="utf-16")) == ROWS


def test_rows_far_below_the_sniffed_ones_count_too(read):
    df = read("id,x,note\n" + '1,2,5" disk\n' * 1000 + '007,2.5,"two\nlines"\n')
    assert df.dtypes == [("id", "string"), ("x", "double"), ("note", "string")]
    assert rows_of(df.where("x > 2")) == [("007", 2.5, "two\nlines")]


def test_dates_as_spreadsheets_write_them(read):
    df = read(
        "a,b,c,d,e,f\n"
        "31.01.2024,1/31/2024 1:05:00 PM,2024/01/31,31-JAN-2024,13/01/2024 9:30,02/01/2024\n"
        "1.2.2024,2/1/2024 12:00 AM,2024/2/1,1 Feb 2024,01/02/2024,NA\n",
        dates="month_first",
    )
    january, february, at = datetime.date(2024, 1, 31), datetime.date(2024, 2, 1), datetime.datetime
    assert rows_of(df) == [
        (january, at(2024, 1, 31, 13, 5), january, january, at(2024, 1, 13, 9, 30), february),
        (february, at(2024, 2, 1), february, february, at(2024, 2, 1), None),
    ]


def test_a_title_stays_text(read):
    assert read("${env:HOME},a`b\n1,2\n").columns == ["${env:HOME}", "a`b"]


def test_types(read):
    df = read(
        "long,longer,day,flag,gaps,month\n"
        "9007199254740993,12345678901234567890123,2024-02-29,TRUE,NaN,01\n"
        "-1,1,NA,false,1e-3,12\n",
        numbers="month",
    )
    assert rows_of(df) == [
        (2**53 + 1, "12345678901234567890123", datetime.date(2024, 2, 29), True, None, 1),
        (-1, "1", None, False, 0.001, 12),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("latin-1"), "not UTF-8"),
        (CLEAN + "1,Bern,2,3,4\n", "'1,Bern,2,3,4' does not"),
        (CLEAN + '1,Bern,2,"3\n2,Graz,4,5\n', "never closed"),
        (CLEAN + "Total,,103,1237.25\n", "sum up"),
        (CLEAN.replace("-0.25", "#DIV/0!"), "'#DIV/0!', which is not a plain number"),
        ("id;price\n1;1,234\n2;5,678\n", "decimal mark"),
        ("id;price\n1;1.234\n2;567\n", "decimal mark"),
        ("day,price\n01/02/2024,1\n", "dates=day_first"),
        ("", "empty"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(read, content, cause):
    with pytest.raises(rds.DataError, match=cause):
        read(content, features=["price"])


@pytest.mark.parametrize(
    ("text", "separator", "names", "titles"),
    [
        ("a;b\n1,5;2,5\n3,5;4,5", ";", ["a", "b"], 0),
        ("sep=;\na;b\n1;2", ";", ["a", "b"], 1),
        ("Sizes,,Prices,\na,b,c,d\n1,2,3,4", ",", ["a", "b", "c", "d"], 1),
        ("km,fare,,,\n1,5,,Note:,prices in EUR", ",", ["km", "fare", "column2", "column3", "column4"], 0),
        ("Exported by Ann, 2024\na,A,c\n1,2,3", ",", ["a", "A_1", "c"], 1),
        ("Sales\ncountry;2020;2021\nDE;1,5;2,5", ";", ["country", "2020", "2021"], 1),
        ("text\nfoo; bar\nbaz", ",", ["text"], 0),
        ("a,b\nr1,1,2\nr2,3,4", ",", ["a", "b"], 0),
        (",a\n0,5\n1,6", ",", ["column0", "a"], 0),
        ('a\tb\n1\t"x\n"\n2\t"the sample ends', "\t", ["a", "b"], 0),
    ],
)
def test_dialects(text, separator, names, titles):
    dialect = sniff(text.split("\n"), "f.csv")
    assert (dialect.separator, dialect.names, dialect.titles) == (separator, names, titles)
