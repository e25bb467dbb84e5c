"""The online learner: its regret on hostile sequences, and learning each row once and in order."""

import math
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pandas as pd
import pytest
from pyspark import cloudpickle
from pyspark.sql import functions as F
from scipy import sparse

import rds_spark as rds
from rds_spark.core import records
from rds_spark.core.envelope import Kind, seal, unseal
from rds_spark.core.optim.constraints import Ball, Box, Simplex
from rds_spark.models import versioned_file
from rds_spark.models.online import OnlineLearner, SavedLearner
from rds_spark.models.sequence import source_of

from ..core.optim.support import LOSSES, optimum, problem

SEQUENCES = {
    "in turn": lambda t, x: 1000 * (-1) ** t,
    "one side": lambda t, x: 1000,
    "halfway switch": lambda t, x: 1000 if t < 150 else -1000,
    "wherever the learner is not": lambda t, x: -1000 if x > 0 else 1000,
}


def play(learner, sequence, steps):
    """Pay |x - target|. Yield after each step the regret against the best x: a median."""
    targets = []
    for t in range(steps):
        (x,) = learner.coefficients
        targets.append(sequence(t, x))
        learner.step([np.sign(x - targets[-1])], loss=abs(x - targets[-1]))
        yield learner.cumulative_loss - np.abs(np.median(targets) - np.array(targets)).sum()


@pytest.mark.parametrize("sequence", SEQUENCES)
def test_a_fixed_step_has_regret_at_most_r_g_root_t(sequence):
    learner = OnlineLearner(1, radius=1000, lipschitz=1, horizon=400)
    *_, regret = play(learner, SEQUENCES[sequence], 400)
    assert regret <= learner.regret_bound * (1 + 1e-12) <= 1000 * math.sqrt(400) * (1 + 1e-9)


@pytest.mark.parametrize(
    ("lipschitz", "factor"), [(1, 1.5), (None, math.sqrt(2))], ids=["decaying", "adagrad"]
)
@pytest.mark.parametrize("sequence", SEQUENCES)
def test_a_shrinking_step_keeps_its_bound_at_every_time(sequence, lipschitz, factor):
    learner = OnlineLearner(1, constraint=Box(-1000, 1000), lipschitz=lipschitz)
    for t, regret in enumerate(play(learner, SEQUENCES[sequence], 400), 1):
        assert regret <= learner.regret_bound <= factor * 2000 * math.sqrt(t) * (1 + 1e-12)


def test_the_alternating_sequence_as_rows_has_the_regret_worked_out_by_hand():
    """The learner swings between 0 and its step of 50, and pays 50 too much for every second row."""
    x, y = np.ones((400, 1)), np.tile([1000.0, -1000.0], 200)
    learner = OnlineLearner(loss="absolute", intercept=False, radius=1000, lipschitz=1, horizon=400)
    regret = learner.partial_fit(x, y).regret(x, y)
    assert (regret.value, regret.best_loss, learner.regret_bound) == pytest.approx((10_000, 400_000, 20_000))


def test_experts_on_the_simplex():
    learner, totals = OnlineLearner(5, constraint=Simplex(), lipschitz=1), np.zeros(5)
    for t in range(1, 500):
        costs = np.eye(5)[learner.coefficients.argmax()]  # The expert that it trusts most is wrong.
        learner.step(costs, loss=costs @ learner.coefficients)
        totals += costs
        assert learner.cumulative_loss - totals.min() <= learner.regret_bound <= 1.5 * math.sqrt(2 * t)


@pytest.mark.parametrize("options", [{}, {"constraint": Ball(1), "l2": 0.01}], ids=["free", "ball"])
@pytest.mark.parametrize("loss", LOSSES)
def test_regret_is_against_the_best_model_in_hindsight(loss, options):
    x, y = problem(loss, 60, 3)
    weights = np.linspace(1, 3, 60)
    learner = OnlineLearner(loss=loss, classes=[0, 1, 2] if loss == "multinomial" else None, **options)
    regret = learner.partial_fit(x, y, weight=weights).regret(x, y, weight=weights)
    per_weight = {**options, "l2": options.get("l2", 0) / weights.mean()}
    assert regret.best_loss == pytest.approx(
        optimum(x, y, loss=loss, weights=weights, **per_weight) * weights.sum()
    )
    assert regret.value == learner.cumulative_loss - regret.best_loss <= regret.bound


@pytest.mark.parametrize("size", [0.01, 1, 1000])
def test_the_default_step_finds_a_model_of_any_size(size):
    x = np.random.default_rng(0).standard_normal((20_000, 5))
    learner = OnlineLearner().partial_fit(x, size * (x @ np.arange(5.0) + 2))
    np.testing.assert_allclose(
        [*learner.coefficients, learner.intercept], size * np.array([0, 1, 2, 3, 4, 2]), atol=1e-3 * size
    )


def test_batches_sparse_rows_and_a_save_in_between_change_nothing():
    x, y = problem("logistic", 300, 4)
    order = np.argsort(-y[:20], kind="stable")  # The first batch has no negative label.
    x[:20], y[:20] = x[order], y[order]
    whole = OnlineLearner(loss="logistic", constraint=Ball(2)).partial_fit(x, y)
    learner = OnlineLearner(loss="logistic", constraint=Ball(2))
    for run in np.split(np.arange(300), [2, 2, 100]):
        learner = rds.from_bytes(learner.partial_fit(sparse.csr_matrix(x[run]), 2 * y[run] - 1).to_bytes())
    np.testing.assert_allclose(learner.coefficients, whole.coefficients)
    assert (learner.cumulative_loss, learner.regret_bound) == pytest.approx(
        (whole.cumulative_loss, whole.regret_bound)
    )
    np.testing.assert_array_equal(learner.predict(x), 2 * whole.predict(x) - 1)


def test_a_projection_function_is_not_stored():
    learner = rds.from_bytes(OnlineLearner(2, constraint=lambda w: w.clip(0), step_size=1).to_bytes())
    with pytest.raises(rds.ParameterError, match=r"Set learner\.constraint"):
        learner.step([1, -1])
    learner.constraint = lambda w: w.clip(0)
    learner.step([1, -1])
    assert (learner.coefficients.tolist(), learner.steps) == ([0, 1], 1)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([[1.0], [np.nan]], [1, 2], "NaN"),
        ([[1.0], [2.0]], [1, None], "null"),
        ([[1.0], [2.0]], [1], "2 rows and 1 labels"),
        ([[1.0, 2.0]], [1], "has 1 features, and these rows 2"),
        ([1.0, 2.0], [1, 2], "shape"),
        ([[1.0]], ["one"], "numeric labels"),
        ([[1.0]], [[1.0]], "one value"),
        ([[1e3]] * 200, [1] * 200, "overflowed"),
    ],
)
def test_a_bad_batch_is_named_and_leaves_the_learner_as_it_was(x, y, message):
    learner = OnlineLearner(step_size=0.1).partial_fit([[1.0]], [1.0])
    before = learner.to_bytes()
    with pytest.raises(rds.RdsError, match=message):
        learner.partial_fit(x, y, batch_id=0)
    assert learner.to_bytes() == before


def test_a_replay_is_skipped_but_a_new_query_is_not_mistaken_for_one():
    learner = OnlineLearner()
    for batch_id in (0, 0, 1, 1, 0, 2):
        learner.partial_fit([[batch_id + 1.0]], [1.0], batch_id=batch_id)
    assert learner.steps == 3
    with pytest.raises(rds.IncompatibleError, match="new name with stream="):
        learner.partial_fit([[9.0]], [1.0], batch_id=0)
    assert learner.partial_fit([[9.0]], [1.0], batch_id=0, stream="second").steps == 4


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([[], [1.0], [2.0], [3.0]], [[], [4.0]]),
        ([[], [], [1.0], [2.0]], [[], [4.0]]),
        ([[1.0], [2.0], [3.0]], [[1.0], [2.0, 3.0], [4.0]]),
    ],
    ids=["both begin with no rows", "the new one has rows sooner", "the same start, cut otherwise"],
)
def test_a_new_query_that_begins_like_the_old_one_loses_no_rows(old, new):
    learner = OnlineLearner()

    def run(batches):
        for batch_id, y in enumerate(batches):
            learner.partial_fit(np.ones((len(y), 1)), np.array(y), batch_id=batch_id)

    run(old)
    run(old)
    assert learner.steps == sum(map(len, old))
    with pytest.raises(rds.IncompatibleError, match="Batch 1 has new rows"):
        run(new)


def teach(learner, *batch_ids):
    """Give each batch one row of its own, and return the steps taken in all."""
    for batch_id in batch_ids:
        learner.partial_fit([[math.sin(batch_id)]], [1.0], batch_id=batch_id)
    return learner.steps


def test_only_a_real_retry_is_skipped():
    learner = OnlineLearner()
    assert teach(learner, 2, 3, 5, 4, 1) == 5
    learner = rds.from_bytes(learner.to_bytes())
    assert teach(learner, 1, 2, 3, 4, 5) == 5
    with pytest.raises(rds.IncompatibleError, match="Batch 3 has new rows"):
        learner.partial_fit([[9.0]], [1.0], batch_id=3)
    with pytest.raises(rds.IncompatibleError, match="no record of whether batch 0"):
        teach(learner, 0)  # a query that has lost its checkpoint


def test_the_ledger_stops_growing_and_does_not_guess_what_it_forgot():
    learner = OnlineLearner()
    teach(learner, *range(1000, 2100))
    size = len(learner.to_bytes())
    teach(learner, *range(2100, 4000))
    learner = rds.from_bytes(learner.to_bytes())
    assert (len(learner.to_bytes()), teach(learner, 3000, 3999)) == (size, 3000)
    with pytest.raises(rds.IncompatibleError, match="no record of whether batch 2,999"):
        teach(learner, 2999)


def test_a_ledger_of_the_first_release_skips_only_the_batches_that_it_knows():
    learner = OnlineLearner()
    teach(learner, 1, 3, 5)
    record = records.unpack(unseal(memoryview(learner.to_bytes()))[1])
    first, _, last = record["ledger"]["batches"]["default"]
    record["ledger"] = {"first": {"default": first}, "last": {"default": last}}
    learner = rds.from_bytes(seal(Kind.ONLINE_LEARNER, records.pack(record)))
    assert teach(learner, 1, 5, 7, 6) == 5
    for unknown in (3, 4):
        with pytest.raises(rds.IncompatibleError, match="no record"):
            teach(rds.from_bytes(learner.to_bytes()), unknown)


def rows(count):
    return source_of(np.ones((count, 1)), np.ones(count), None, None, None, "error")


@pytest.mark.parametrize("earlier", [0, 100], ids=["a new file", "an old file"])
def test_writers_at_once_all_count_and_a_batch_counts_once(tmp_path, earlier):
    path, batches = tmp_path / "m", [1, 2, 4, 8, 8, 16]
    SavedLearner(OnlineLearner(), path).learn(rows(earlier), 0, "default", records_empty=False)
    all_have_read = threading.Barrier(len(batches), timeout=60)

    def write(count):
        waits = iter([all_have_read])

        class Slow:
            def feed(self, update, known):
                for barrier in waits:
                    barrier.wait()
                return rows(count).feed(update, known)

        return SavedLearner(OnlineLearner(), path).learn(Slow(), count, "default")

    with ThreadPoolExecutor(len(batches)) as pool:
        learned = list(pool.map(write, batches))
    assert sorted(filter(None, learned)) == [1, 2, 4, 8, 16]
    assert (rds.load(path).steps, os.listdir(tmp_path)) == (earlier + 31, ["m"])


def test_a_writer_that_is_killed_in_its_save_blocks_others_only_for_its_lease(tmp_path, monkeypatch):
    script = """
import os, signal, sys
from rds_spark.models.versioned_file import VersionedFile
file = VersionedFile(sys.argv[1])
file.read = lambda: os.kill(os.getpid(), signal.SIGKILL)  # it reads once it has the lock
file.compare_and_swap(None, b"lost")
"""
    killed = subprocess.run([sys.executable, "-c", script, tmp_path / "m"], check=False)
    assert (killed.returncode, len(os.listdir(tmp_path))) == (-signal.SIGKILL, 1)
    with ThreadPoolExecutor() as pool:
        next_night = pool.submit(SavedLearner(OnlineLearner(), tmp_path / "m").learn, rows(3), 1, "default")
        was_waiting = not wait([next_night], timeout=0.5).done
        monkeypatch.setattr(versioned_file, "LEASE_SECONDS", 0.5)
    assert (was_waiting, next_night.result(), os.listdir(tmp_path)) == (True, 3, ["m"])


def test_a_batch_that_cannot_be_saved_is_not_taken_for_learned(tmp_path):
    learner = OnlineLearner()
    saved = SavedLearner(learner, tmp_path / "folder" / "m")
    (tmp_path / "folder").touch()
    with pytest.raises(rds.StorageError):
        saved.learn(rows(3), 1, "default")
    (tmp_path / "folder").unlink()
    assert (learner.steps, saved.learn(rows(3), 1, "default")) == (0, 3)


def test_a_learner_too_wide_to_hold_is_refused():
    with pytest.raises(rds.LimitError, match="1,000,000,000 coefficients"):
        OnlineLearner(10**9)
    with pytest.raises(rds.LimitError, match="1,000,000,000 coefficients"):
        OnlineLearner(10**6, loss="multinomial", classes=range(1000))
    with pytest.raises(rds.LimitError, match="Hash the features"):
        OnlineLearner().partial_fit(sparse.csr_matrix((1, 10**9)), [1.0])


@pytest.mark.parametrize("option", [{"features": ["a"]}, {"order_by": "t"}, {"missing": "drop"}], ids=str)
def test_options_for_dataframes_are_not_ignored_on_local_data(option):
    with pytest.raises(rds.ParameterError, match="are for a Spark DataFrame"):
        OnlineLearner().partial_fit(pd.DataFrame({"a": [1.0], "t": [2.0]}), [1.0], **option)


def test_the_constraint_behind_the_bound_cannot_be_swapped():
    with pytest.raises(rds.ParameterError, match="Make a new learner"):
        OnlineLearner(2, constraint=Ball(1)).constraint = Ball(100)


def test_regret_on_separable_rows_says_how_much_lower_the_best_loss_can_go():
    x, y = np.linspace(-1, 1, 100)[:, None], np.arange(100) >= 50
    regret = OnlineLearner(loss="logistic").partial_fit(x, y).regret(x, y)
    assert regret.gap == regret.best_loss > 0


X, Y = problem("logistic", 400, 2)
LOCAL = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": np.where(Y, "yes", "no"), "t": range(400)})
COLUMNS = {"features": ["a", "b"], "label": "y"}


def classifier():
    return OnlineLearner(loss="logistic", classes=["no", "yes"], constraint=Ball(3))


def test_a_dataframe_is_learned_in_the_stated_order(spark):
    df = spark.createDataFrame(LOCAL.sample(frac=1, random_state=0))
    expected = classifier().partial_fit(X[::-1], LOCAL["y"][::-1])
    learner = classifier().partial_fit(df, **COLUMNS, order_by=F.desc("t"))
    learner.partial_fit(df.limit(0), **COLUMNS, order_by="t")
    learner.partial_fit(df.withColumn("a", F.lit(math.nan)), **COLUMNS, order_by="t", missing="drop")
    np.testing.assert_array_equal(learner.coefficients, expected.coefficients)
    assert learner.regret(df, **COLUMNS).value == pytest.approx(expected.regret(X, LOCAL["y"]).value)
    assert (
        learner.transform(df).orderBy("t").toPandas()["prediction"].tolist() == expected.predict(X).tolist()
    )
    with pytest.raises(rds.ParameterError, match="order_by"):
        learner.partial_fit(df, **COLUMNS)
    with pytest.raises(rds.IncompatibleError, match="same order"):
        learner.partial_fit(df, features=["b", "a"], label="y", order_by="t")


def test_a_stream_that_dies_after_learning_a_batch_does_not_learn_it_twice(spark, tmp_path):
    source, path, delivered = tmp_path / "source", tmp_path / "learner.rds", []
    source.mkdir()

    def run(part, *, dies):
        LOCAL[part].to_parquet(source / f"{part.start}.parquet")
        learner = classifier()
        learn = learner.foreach_batch(["a", "b"], "y", order_by="t", path=path)

        def sink(df, batch_id):
            delivered.append(batch_id)
            learn(df, batch_id)
            if dies:
                raise RuntimeError("the driver died")

        stream = (
            spark.readStream.schema("a double, b double, y string, t long").parquet(str(source)).writeStream
        )
        stream = stream.foreachBatch(sink).option("checkpointLocation", str(tmp_path / "checkpoint"))
        stream.trigger(availableNow=True).start().awaitTermination()
        return learner

    with pytest.raises(Exception, match="the driver died"):
        run(slice(0, 150), dies=True)
    learner = run(slice(150, 400), dies=False)
    assert delivered == [0, 0, 1]
    expected = classifier().partial_fit(X, LOCAL["y"])
    for found in (learner, rds.load(path)):
        np.testing.assert_allclose(found.coefficients, expected.coefficients)
    with pytest.raises(rds.IncompatibleError, match="saved learner has loss"):
        OnlineLearner().foreach_batch(["a", "b"], "y", order_by="t", path=path)
    swapped = OnlineLearner(loss="logistic", classes=["yes", "no"], constraint=Ball(3))
    with pytest.raises(rds.IncompatibleError, match="saved learner has classes"):
        swapped.foreach_batch(["a", "b"], "y", order_by="t", path=path)


def test_a_copy_of_the_function_goes_on_from_the_saved_learner(spark, tmp_path):
    """Spark Connect pickles the function each time that the query starts."""
    learn = classifier().foreach_batch(["a", "b"], "y", order_by="t", path=tmp_path / "learner.rds")
    for batch_id, rows in enumerate([LOCAL[:150], LOCAL[150:]]):
        cloudpickle.loads(cloudpickle.dumps(learn))(spark.createDataFrame(rows), batch_id)
    assert rds.load(tmp_path / "learner.rds").steps == len(LOCAL)
