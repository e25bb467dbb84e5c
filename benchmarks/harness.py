"""Timing contenders side by side: one session, interleaved runs, medians."""

import contextlib
import functools
import os
import re
import shutil
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
from pyspark.sql import DataFrame, SparkSession

from benchmarks.report import Row

# Without these, Spark's Bloom filter is capped at 4M keys and 8 MB, and so is fast and useless.
PEER_SETTINGS = {
    "spark.sql.optimizer.runtime.bloomFilter.maxNumItems": str(2**40),
    "spark.sql.optimizer.runtime.bloomFilter.maxNumBits": str(2**40),
    "spark.driver.maxResultSize": "0",
    "spark.connect.grpc.binding.port": "0",
}
_SLOW_SECONDS = 8  # a run this long has warmed itself up, and counts


@dataclass
class Run:
    """One contender. `accuracy` describes the result of `call`, outside the timing."""

    name: str
    call: Callable[[], Any]
    accuracy: Callable[[Any], str] = lambda result: ""
    other_forms: Sequence[Callable[[], Any]] = ()
    """Calls with the same result. Each is tried once, after the warm-up, and the fastest form is timed."""
    seconds: list[float] = field(default_factory=list, init=False)
    quality: str = field(default="", init=False)
    peak_bytes: int = field(default=0, init=False)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


@dataclass
class Bench:
    folder: Path
    scale: float
    seed: int
    repeats: int
    budget: float
    only: str
    peers: bool
    on_row: Callable[[Row], None]

    @functools.cached_property
    def spark(self) -> SparkSession:
        from rds_spark.pipelines.session import local_session

        return local_session(PEER_SETTINGS)

    @contextlib.contextmanager
    def connect(self) -> Iterator[SparkSession]:
        """Yield a Spark Connect session that the same JVM serves. Make and use its Columns in the block."""
        from pyspark.sql.connect.session import SparkSession as RemoteSession

        port = _connect_port(self.spark)
        with mock.patch.dict(os.environ, SPARK_CONNECT_MODE_ENABLED="1"):
            remote: Any = RemoteSession.builder.remote(f"sc://127.0.0.1:{port}").create()
            try:
                yield remote
            finally:
                remote.stop()

    def session(self, label: str) -> contextlib.AbstractContextManager[SparkSession]:
        """Return a block with a Connect session if the label says "Connect", else with the classic one."""
        return self.connect() if "Connect" in label else contextlib.nullcontext(self.spark)

    def wants(self, *labels: str) -> bool:
        """Say whether `--only` matches, so that a suite can skip making data that nobody will read."""
        return re.search(self.only, " ".join(labels), re.IGNORECASE) is not None

    def dataset(self, name: str, write: Callable[[str], object]) -> str:
        """Return the path of a generated input, calling `write(path)` the first time. Name its size."""
        path = self.folder / f"{name}-seed{self.seed}"
        if not path.exists():
            draft = path.with_name(path.name + "-draft")
            shutil.rmtree(draft, ignore_errors=True)
            self.folder.mkdir(parents=True, exist_ok=True)
            write(str(draft))
            draft.rename(path)
        return str(path)

    def compare(
        self, data: str, ours: Sequence[Run], peers: Sequence[Run], floor: Callable[[], object] | None = None
    ) -> None:
        """Time all contenders in turn, and report a row for each of ours against each peer.

        `floor` reads the same columns and does nothing. Each contender has a warm-up run and then up to
        `repeats` timed ones; it drops out when its timed runs have used up `budget` seconds.
        """
        self.compare_each(
            data, [(run, [peer]) for run in ours for peer in peers] or [(x, []) for x in ours], floor
        )

    def compare_each(
        self, data: str, pairs: Sequence[tuple[Run, Sequence[Run]]], floor: Callable[[], object] | None = None
    ) -> None:
        """Like `compare`, with a row for each of ours against the peers that together do the same work."""
        pairs = pairs if self.peers else list({id(run): (run, []) for run, _ in pairs}.values())
        reading = Run("floor", floor) if floor else None
        everyone = [*(run for run, _ in pairs), *(peer for _, peers in pairs for peer in peers), reading]
        for turn in range(self.repeats + 1):
            for run in {id(run): run for run in everyone if run}.values():
                if sum(run.seconds) < self.budget:
                    if turn == 1:
                        run.seconds.clear()  # a slow first run counts only if it stays the only one
                    _time(run, warming_up=turn == 0)
        for run, peers in pairs:
            self.on_row(
                Row(
                    work=run.name,
                    data=data,
                    seconds=run.median,
                    peer=f"the {len(peers)} in turn" if len(peers) > 1 else "".join(x.name for x in peers),
                    peer_seconds=sum(peer.median for peer in peers) or None,
                    accuracy=run.quality,
                    peer_accuracy=peers[0].quality if len(peers) == 1 else "",
                    worker_bytes=run.peak_bytes,
                    floor=reading.median if reading else None,
                )
            )

    def read_floor(self, df: DataFrame) -> Callable[[], object]:
        """Return a pass that delivers the columns of `df` to Python through the best source, and no more."""
        from rds_spark import engine

        class Nothing:
            def update(self, batch: object) -> None:
                pass

            def merge(self, other: object) -> "Nothing":
                return self

        return lambda: engine.Rows(df, {name: name for name in df.columns}).fold(lambda _: Nothing(), size=1)


@functools.cache
def _connect_port(spark: Any) -> int:
    service = getattr(spark._jvm.org.apache.spark.sql.connect.service, "SparkConnectService$")
    getattr(service, "MODULE$").start(spark._jsc.sc())
    return getattr(service, "MODULE$").localPort()


def coalesced_too(
    name: str, df: DataFrame, call: Callable[[DataFrame], Any], accuracy: Callable[[Any], str]
) -> Run:
    """Return a peer that may also take one partition for each core, which spares it partial results."""
    fewer = df.coalesce(len(os.sched_getaffinity(0)))
    return Run(name, lambda: call(fewer), accuracy, other_forms=[lambda: call(df)])


def drain(df: DataFrame) -> None:
    """Compute every column of `df`, and keep nothing."""
    df.write.format("noop").mode("overwrite").save()


def _time(run: Run, *, warming_up: bool) -> None:
    for worker in _workers():
        with contextlib.suppress(OSError):
            Path(f"/proc/{worker}/clear_refs").write_text("5")  # resets the peak
    seconds, result = _timed(run.call)
    if warming_up:
        run.quality = run.accuracy(result)
    if not warming_up or seconds > _SLOW_SECONDS:
        tried = [(seconds, run.call), *((_timed(form)[0], form) for form in run.other_forms)]
        (seconds, run.call), run.other_forms = min(tried, key=lambda it: it[0]), ()
        run.seconds.append(seconds)
        run.peak_bytes = max([run.peak_bytes, *map(_peak_bytes, _workers())])


def _timed(call: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = call()
    return time.perf_counter() - started, result


def _workers() -> list[int]:
    found = []
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if "pyspark.daemon" in child.cmdline():
                found.append(child.pid)
    return found


def _peak_bytes(pid: int) -> int:
    with contextlib.suppress(OSError):
        if peak := re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text()):
            return int(peak[1]) * 1024
    return 0
