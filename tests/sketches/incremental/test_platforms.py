"""The short form that every platform runs: an update, and a stream."""

from pathlib import Path

import pytest

import rds_spark as rds

thorough = pytest.mark.usefixtures("thorough")


def stream(pipeline, checkpoint, **options):
    rows = pipeline.spark.readStream.format("delta").load(pipeline.source).dropDuplicates()  # has state
    writer = rds.stream_sketches(
        rows, pipeline.target, "day", checkpoint=checkpoint, **pipeline.specs, **options
    )
    writer.trigger(availableNow=True).start().awaitTermination()


def forget_batch(checkpoint, number):
    """Leave what a kill leaves between the table's commit and Spark's own."""
    for file in Path(checkpoint, "commits").glob(f"*{number}*"):
        file.unlink()


def test_a_stream_counts_a_repeated_batch_once(built, tmp_path):
    with pytest.raises(rds.ParameterError, match="not by a stream"):
        stream(built, tmp_path / "progress")
    built.target = str(tmp_path / "streamed")
    stream(built, tmp_path / "progress")
    forget_batch(tmp_path / "progress", 0)
    built.append(1, 4, None)
    stream(built, tmp_path / "progress")
    built.check(built.appended)
    with pytest.raises(Exception, match="fed from another checkpoint"):
        stream(built, tmp_path / "other")
    built.refuses(rds.ParameterError, "fed by a stream")


@thorough
def test_a_stream_survives_an_expired_log_and_notices_lost_batches(built, tmp_path):
    built.target, progress = str(tmp_path / "streamed"), tmp_path / "pro[gress]"
    stream(built, progress)
    built.append(1)
    stream(built, progress)
    built.expire(built.target)
    forget_batch(progress, 1)
    built.append(1, 4)
    stream(built, progress)
    built.check(built.appended)
    built.target = str(tmp_path / "dropped")
    built.append(5)
    with pytest.raises(Exception, match=r"holds 0 batches, but .* is at batch 3"):
        stream(built, progress)


@thorough
def test_an_update_and_kept_rows(built):
    built.append(1, 4)
    built.sql("DELETE FROM {source} WHERE day = 2")
    assert built.run(on_delete="keep").action == "updated"
    built.check(built.appended)


@thorough
def test_scratch_serves_where_checkpoints_are_refused(built, refusing, tmp_path):
    built.append(1, 4)
    built.refuses(rds.StorageError, "scratch=")
    assert built.run(scratch=tmp_path / "scratch").action == "updated"
    built.check(built.appended)
    assert list((tmp_path / "scratch").iterdir()) == []
