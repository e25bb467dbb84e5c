"""The driver's side of the direct scan: choosing it, and starting its tasks."""

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StringType, StructField, StructType

from rds_spark.engine.columns import Assembly, Inputs, lay_out, select
from rds_spark.engine.jvm import File, FunctionCall, Unavailable, file_scan
from rds_spark.engine.scan import splits
from rds_spark.engine.scan.access import require_same_access
from rds_spark.engine.scan.deletion_vectors import Descriptor
from rds_spark.engine.scan.functions import require_known
from rds_spark.engine.scan.reading import ParquetReader
from rds_spark.engine.scan.request import Request
from rds_spark.engine.session import local_slots, setting
from rds_spark.engine.source import Batches, Explanation, ScanFallback, Source, Task
from rds_spark.engine.worker import run_task

SWITCH = "spark.rds.directScan"
_DRIVER_FOOTERS = 64  # on a local master, reading this many is faster than a job
_CHECKING_TASKS = 256
_FALLBACKS = StructType([StructField("fallback", StringType())])


def direct_scan(df: DataFrame, inputs: Inputs) -> Source:
    """Return a direct scan of the inputs, or raise `Unavailable` with the reason for the bridge."""
    spark = df.sparkSession
    if setting(spark, SWITCH, "true").strip().lower() != "true":
        raise Unavailable(f"{SWITCH} is off")
    columns, assembly = lay_out(inputs, native=False)
    scan, files, versions = file_scan(df, lambda: select(df, columns))
    if not columns or len(scan.types) != len(columns):
        raise Unavailable("the selection is not one column for each input")
    calls = [it for query in scan.queries for it in query.nodes if isinstance(it, FunctionCall)]
    for call in calls:
        require_known(call)
    vectors = (Descriptor.of(*file.deletion_vector).uri for file in files if file.deletion_vector)
    buckets = require_same_access(spark, [*(file.uri for file in files), *filter(None, vectors)])
    may_spill = setting(spark, "spark.io.encryption.enabled", "false").strip().lower() == "false"
    counted = f"{len(files):,} Parquet file{'' if len(files) == 1 else 's'}"
    reason = f"a query on {counted}" if calls else f"plain columns of {counted}"
    if len(versions) == 1 and versions[0] is not None:
        reason += f" of Delta version {versions[0]}"
    return DirectScan(spark, files, Request(scan, may_spill, buckets), assembly, reason)


class DirectScan(Source):
    """A fixed list of files, so every pass reads the same rows."""

    def __init__(
        self, spark: SparkSession, files: list[File], request: Request, assembly: Assembly, reason: str
    ) -> None:
        self.explanation = Explanation("direct", reason)
        self._spark, self._files, self._request, self._assembly = spark, files, request, assembly
        self._shares: dict[int, tuple[DataFrame, list[bytes]]] = {}
        self._verified = False

    def run(self, task: Task, schema: StructType, max_tasks: int) -> tuple[DataFrame, int]:
        numbers, shares = self._share_out(max_tasks)
        request, assembly = self._request, self._assembly

        def scan(number: int, batches: Batches) -> Batches:
            for _ in batches:  # Its one row. Spark kills a worker with unread input.
                arrays = ParquetReader(request, assembly.dictionary_positions).read(
                    splits.unpack(shares[number])
                )
                yield from task(number, map(assembly, arrays))

        return run_task(numbers, scan, schema), len(shares)

    def verify(self) -> None:
        if self._verified:
            return
        if len(self._files) <= _DRIVER_FOOTERS and local_slots(self._spark):
            ParquetReader(self._request).check(splits.Piece(file, 0, 1) for file in self._files)
        else:
            self._verify_on_workers()
        self._verified = True

    def _verify_on_workers(self) -> None:
        numbers, shares = self._share_out(local_slots(self._spark) or _CHECKING_TASKS)
        request = self._request

        def check(number: int, batches: Batches) -> Batches:
            for _ in batches:
                try:
                    ParquetReader(request).check(splits.unpack(shares[number]))
                except ScanFallback as fallback:
                    yield pa.RecordBatch.from_pydict({"fallback": [str(fallback)]})

        for row in run_task(numbers, check, _FALLBACKS).collect():
            raise ScanFallback(row.fallback)

    def _share_out(self, max_tasks: int) -> tuple[DataFrame, list[bytes]]:
        """Return a partition of one row for each task, and the packed pieces of each."""
        if max_tasks not in self._shares:
            shares = [splits.pack(pieces) for pieces in splits.split(self._files, max_tasks)]
            self._shares[max_tasks] = self._spark.range(0, len(shares), 1, len(shares)), shares
        return self._shares[max_tasks]
