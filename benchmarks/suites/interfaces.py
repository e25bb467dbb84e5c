"""Every feature through Python, SQL and its job, on 1,000 rows and on a large table, at default settings."""

import functools
import shlex
import tempfile
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pyspark.ml import Pipeline, PipelineModel, feature
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.functions import array_to_vector
from pyspark.ml.regression import LinearRegression
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

import rds_spark as rds
from benchmarks.everyday_inputs import LARGE, SMALL, stored
from benchmarks.harness import Bench, Run
from rds_spark import functions as S
from rds_spark.pipelines.cli import run_job

TITLE = "Every interface"

NUMBERS = ["dep_delay", "air_time", "distance", "hour"]
CATEGORIES = ["carrier", "origin", "dest"]
MIXED = NUMBERS + CATEGORIES
BY_NUMBERS, BY_MIXED = (f"--missing drop --features {','.join(it)}" for it in (NUMBERS, MIXED))

_THETA_ROLL_UP = "theta_sketch_estimate(theta_union_agg(theta))"
_PRODUCTS = [f"sum(double({a}) * {b})" for a in NUMBERS for b in NUMBERS]


class Given:
    """A table, and what some features start from. Each of those is made in a warm-up run."""

    def __init__(self, spark: SparkSession, path: str, folder: str, rows: int) -> None:
        self.spark, self.path, self.folder, self.users = spark, path, folder, rows // 5
        self.df = spark.read.format("delta").load(path)
        self.output = f"--overwrite --output {folder}/rows.parquet"
        self.df.createOrReplaceTempView("given")
        rds.register(spark)

    @functools.cached_property
    def first_day(self) -> DataFrame:
        return self.df.where("day = '2026-01-01'")

    @functools.cached_property
    def seen(self) -> rds.BloomFilter:
        seen = rds.sketch(self.first_day, rds.bloom("user"))
        rds.register(self.spark, seen=seen)
        return seen

    @functools.cached_property
    def daily(self) -> DataFrame:
        daily = rds.aggregate(self.df, ["day"], users=rds.minhash("user"))
        daily = daily.join(
            self.df.groupBy("day").agg(F.theta_sketch_agg("user").alias("theta")), "day", "inner"
        )
        daily.write.format("delta").save(f"{self.folder}/daily")
        daily = self.spark.read.format("delta").load(f"{self.folder}/daily")
        daily.createOrReplaceTempView("daily")
        return daily

    @functools.cached_property
    def model(self) -> rds.LeastSquaresFit:
        model = rds.lstsq(self.df, MIXED, "arr_delay", missing="drop")
        model.save(f"{self.folder}/model")
        return model

    @functools.cached_property
    def mllib_model(self) -> PipelineModel:
        return _mllib_fit(self.df, LinearRegression(labelCol="arr_delay"))

    @property
    def new_path(self) -> str:
        return f"{self.folder}/{uuid.uuid4().hex}"

    @property
    def vectors(self) -> DataFrame:
        return self.df.select("id", array_to_vector("x").alias("x"))


@dataclass(frozen=True)
class Feature:
    """`job` and `sql` are formatted with the `Given` as `it`. A job's input is the table, unless it says."""

    name: str
    python: Callable[[Given], Any]
    job: str | None = None
    peer: tuple[str, Callable[[Given], Any]] | None = None
    sql: str | None = None


def run(bench: Bench) -> None:
    for table, features in FEATURES.items():
        for rows in (SMALL, int(LARGE[table] * bench.scale)):
            data = f"{rows:,} {table}"
            if wanted := [it for it in features if bench.wants(it.name, data)]:
                with tempfile.TemporaryDirectory() as folder:
                    given = Given(bench.spark, stored(bench, table, rows), folder, rows)
                    for it in wanted:
                        _compare(bench, it, given, data)


def _compare(bench: Bench, it: Feature, given: Given, data: str) -> None:
    def finish(call: Callable[[Given], Any]) -> None:
        if isinstance(result := call(given), DataFrame):
            result.write.mode("overwrite").parquet(f"{given.folder}/result")

    def job() -> None:
        name, *flags = shlex.split(it.job.format(it=given))
        run_job(name, ["--input", given.path, *flags])

    ours = [Run(f"{it.name}, Python", lambda: finish(it.python))]
    if it.sql:
        ours.append(
            Run(f"{it.name}, SQL", lambda: finish(lambda _: bench.spark.sql(it.sql.format(it=given))))
        )
    if it.job:
        ours.append(Run(f"{it.name}, job", job))
    bench.compare(data, ours, [Run(it.peer[0], lambda: finish(it.peer[1]))] if it.peer else [])


def _mllib_fit(df: DataFrame, estimator: Any) -> PipelineModel:
    indexes, indicators = ([f"{name}_{step}" for name in CATEGORIES] for step in ("index", "indicators"))
    stages = [
        feature.StringIndexer(inputCols=CATEGORIES, outputCols=indexes, handleInvalid="skip"),
        feature.OneHotEncoder(inputCols=indexes, outputCols=indicators),
        feature.VectorAssembler(inputCols=NUMBERS + indicators, outputCol="features", handleInvalid="skip"),
    ]
    return Pipeline(stages=[*stages, estimator]).fit(df.dropna(subset=[*NUMBERS, estimator.getLabelCol()]))


def _mllib_logistic(df: DataFrame) -> PipelineModel:
    estimator = LogisticRegression(regParam=1e-6, standardization=False)
    return _mllib_fit(df.withColumn("label", F.col("late").cast("double")), estimator)


def _by_day(aggregate: str) -> tuple[str, Callable[[Given], DataFrame]]:
    return f"`{aggregate.split('(')[0]}`", lambda it: it.df.groupBy("day").agg(F.expr(aggregate).alias("x"))


_EVENTS = [
    Feature(
        "Bloom",
        lambda it: rds.sketch(it.df, rds.bloom("user", it.users)),
        "sketch --kind bloom --column user --capacity {it.users} {it.output}",
        ("`stat.bloomFilter`", lambda it: it.df._jdf.stat().bloomFilter("user", it.users, 0.01)),
        "SELECT rds_bloom_agg(user, {it.users}) AS x FROM given",
    ),
    *(
        Feature(
            f"{name} by day",
            lambda it, kind=kind, key=key: rds.aggregate(it.df, ["day"], x=getattr(rds, kind)(key)),
            f"sketch --kind {kind} --column {key} --by day {{it.output}}",
            _by_day(peer),
            f"SELECT day, rds_{kind}_agg({key}) AS x FROM given GROUP BY day",
        )
        for name, kind, key, peer in [
            ("Count-Min", "count_min", "url", "count_min_sketch(url, 1e-4D, 0.99D, 0)"),
            ("MinHash", "minhash", "user", "theta_sketch_agg(user, 12)"),
            ("Heavy hitters", "frequent_items", "url", "approx_top_k(url, 10000, 10000)"),
        ]
    ),
    Feature(
        "Roll-up of the days",
        lambda it: rds.sketch(it.daily, rds.merged("users")).distinct_count(),
        "query --input {it.folder}/daily --column users",
        ("`theta_union_agg`", lambda it: it.daily.selectExpr(_THETA_ROLL_UP).collect()),
        "SELECT rds_distinct_count(rds_merge_agg(users)) AS x FROM daily",
    ),
    Feature(
        "Probe",
        lambda it: it.df.where(S.might_contain(it.seen, "user")).count(),
        peer=("semi join", lambda it: it.df.join(it.first_day, "user", "semi").count()),
        sql="SELECT count(*) AS x FROM given WHERE rds_might_contain('seen', user)",
    ),
    Feature(
        "Anti join",
        lambda it: rds.bloom_join(it.df, it.first_day, "user", "anti"),
        """join --other {it.path} --other-where "day = '2026-01-01'" --column user --how anti {it.output}""",
        ("`join`", lambda it: it.df.join(it.first_day, "user", "anti")),
    ),
    Feature(
        "Skew",
        lambda it: rds.skew_report(it.df, "url", partitions=200),
        "skew --column url --partitions 200",
        ("`groupBy`", lambda it: it.df.groupBy("url").count().orderBy(F.desc("count")).head(100)),
    ),
    Feature("Population", lambda it: rds.estimate_population(it.df, "user"), "population --column user"),
]
_FLIGHTS = [
    Feature(
        "`lstsq`",
        lambda it: rds.lstsq(it.df, MIXED, "arr_delay", missing="drop"),
        f"lstsq {BY_MIXED} --label arr_delay",
        ("MLlib", lambda it: _mllib_fit(it.df, LinearRegression(labelCol="arr_delay"))),
    ),
    Feature(
        "`sgd`",
        lambda it: rds.sgd(it.df, MIXED, "late", loss="logistic", l2=1e-6, missing="drop", progress=False),
        f"sgd {BY_MIXED} --label late --loss logistic --l2 1e-6",
        ("MLlib", lambda it: _mllib_logistic(it.df)),
    ),
    Feature(
        "Scoring",
        lambda it: it.model.transform(it.df).select("id", "prediction"),
        "predict --model {it.folder}/model --keep id {it.output}",
        ("MLlib", lambda it: it.mllib_model.transform(it.df).select("id", "prediction")),
    ),
    Feature(
        "Online learning",
        lambda it: rds.OnlineLearner(loss="logistic").partial_fit(
            it.df, features=NUMBERS, label="late", order_by="id", missing="drop"
        ),
        f"online {BY_NUMBERS} --label late --loss logistic --order-by id --batch-id 0 "
        f"--model {{it.new_path}}",
    ),
    Feature(
        "Leverage",
        lambda it: rds.leverage_scores(it.df, NUMBERS, missing="drop").select("id", "leverage"),
        f"leverage {BY_NUMBERS} --keep id {{it.output}}",
    ),
    Feature(
        "Sample",
        lambda it: rds.sample_rows(it.df, NUMBERS, 500, missing="drop"),
        f"sample {BY_NUMBERS} --size 500 {{it.output}}",
    ),
    Feature(
        "`matmul`",
        lambda it: rds.matmul(it.df, NUMBERS, NUMBERS, missing="drop"),
        f"matmul --missing drop --left {','.join(NUMBERS)} --right {','.join(NUMBERS)}",
        ("sums in SQL", lambda it: it.df.dropna(subset=NUMBERS).selectExpr(*_PRODUCTS).collect()),
    ),
]
_EMBEDDINGS = [
    Feature(
        "`pca`",
        lambda it: rds.pca(it.df, "x", 10),
        "pca --features x --k 10",
        ("MLlib", lambda it: feature.PCA(k=10, inputCol="x").fit(it.vectors)),
    ),
    Feature(
        "`project`",
        lambda it: rds.project(it.df, "x", dim=32).select("id", "projection"),
        "project --features x --dim 32 --keep id {it.output}",
    ),
    Feature(
        "Random features",
        lambda it: rds.random_features(it.df, "x", 100).select("id", "random_features"),
        "random_features --features x --dim 100 --keep id {it.output}",
    ),
    Feature(
        "Neighbours of 100",
        lambda it: rds.nearest_neighbors(it.df, it.df.where("id < 100"), "id", "x"),
        "neighbors --id id --column x --other {it.path} --other-where id<100 {it.output}",
    ),
]
_ARTICLES = [
    Feature(
        "Signatures",
        lambda it: rds.minhash_signatures(it.df, "text").select("id", "signature"),
        "signatures --column text --keep id {it.output}",
    ),
    Feature(
        "Similar pairs",
        lambda it: rds.similar_pairs(it.df, "id", "text"),
        "pairs --id id --column text {it.output}",
    ),
    Feature(
        "Dedup",
        lambda it: rds.drop_near_duplicates(it.df, "id", "text"),
        "dedup --id id --column text {it.output}",
        ("`dropDuplicates`, exact copies only", lambda it: it.df.dropDuplicates(["text"])),
    ),
    Feature(
        "Dedup into an index",
        lambda it: rds.DuplicateIndex(it.spark, it.new_path, "id", "text").add(it.df),
        "dedup --id id --column text --index {it.new_path} {it.output}",
    ),
    Feature(
        "`lsa`",
        lambda it: rds.lsa(it.df, "text", 10).transform(it.df),
        "embed --kind documents --column text --k 10 {it.output}",
    ),
    Feature(
        "Word embeddings",
        lambda it: rds.word_embeddings(it.df, "text", 10),
        "embed --kind words --column text --k 10 {it.output}",
    ),
]
_LINKS = [
    Feature("Communities", lambda it: rds.spectral_clusters(it.df, 5), "communities --k 5 {it.output}"),
    Feature(
        "Spectral embedding",
        lambda it: rds.spectral_embedding(it.df, 4),
        "embed --kind spectral --k 4 {it.output}",
    ),
    Feature("Resistances", lambda it: rds.effective_resistances(it.df), "resistances {it.output}"),
    Feature("`sparsify`", lambda it: rds.sparsify(it.df), "sparsify {it.output}"),
    Feature(
        "Node embeddings", lambda it: rds.node_embeddings(it.df, 4), "embed --kind nodes --k 4 {it.output}"
    ),
]
FEATURES = {
    "events": _EVENTS,
    "flights": _FLIGHTS,
    "embeddings": _EMBEDDINGS,
    "articles": _ARTICLES,
    "links": _LINKS,
}
