"""The driver's side of the direct scan: choosing it, and starting its tasks."""

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StringType, StructField, StructType

from rds_spark.engine.columns import Assembly, Inputs, lay_out, select
from rds_spark.engine.direct import listings, plan, splits, tables
from rds_spark.engine.direct.access import require_same_access
from rds_spark.engine.direct.model import File, NotDirect, Request
from rds_spark.engine.direct.reading import Reader
from rds_spark.engine.session import is_connect, local_slots, setting
from rds_spark.engine.source import Batches, Explanation, ScanSurprise, Source, Task
from rds_spark.engine.worker import run_task
from rds_spark.errors import RdsError

SWITCH = "spark.rds.directScan"
_DRIVER_FOOTERS = 64  # on a local master, reading this many is faster than a job
_CHECKING_TASKS = 256
_SURPRISES = StructType([StructField("surprise", StringType())])


def direct_scan(df: DataFrame, inputs: Inputs) -> Source | str:
    """Return a direct scan of the inputs, or the reason why only the bridge will do."""
    if is_connect(df.sparkSession):
        return "Spark Connect does not show its plans"
    try:
        return _planned(df, inputs)
    except NotDirect as reason:
        return str(reason)
    except RdsError:
        raise
    except Exception as error:  # Another Spark build may differ anywhere. A real fault recurs on the bridge.
        return f"the plan could not be inspected ({type(error).__name__})"


def _planned(df: DataFrame, inputs: Inputs) -> "DirectScan":
    spark = df.sparkSession
    if setting(spark, SWITCH, "true").strip().lower() != "true":
        raise NotDirect(f"{SWITCH} is off")
    is_whole_delta = plan.is_whole_delta_table(df)
    columns, assembly = lay_out(inputs, native=False)
    selected = select(df, columns)
    scan, projection = plan.physical_scan(listings.with_known_files(selected) if is_whole_delta else selected)
    relation = scan.relation()
    version = tables.delta_version(spark, relation)
    if is_whole_delta:
        listings.remember(spark, relation.location())
    origins = plan.origins(spark, scan, relation, projection)
    if not origins or len(origins) != len(columns):
        raise NotDirect("the selection is not one column for each input")
    files = tables.list_files(spark, scan, relation, immutable=version is not None)
    request = tables.request(spark, origins, require_same_access(spark, (file.uri for file in files)))
    counted = f"{len(files):,} Parquet file{'' if len(files) == 1 else 's'}"
    reason = f"plain columns of {counted}" + ("" if version is None else f" of Delta version {version}")
    return DirectScan(spark, files, request, assembly, reason)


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
                arrays = Reader(request, assembly.dictionary_positions).read(splits.unpack(shares[number]))
                yield from task(number, map(assembly, arrays))

        return run_task(numbers, scan, schema), len(shares)

    def verify(self) -> None:
        if self._verified:
            return
        if len(self._files) <= _DRIVER_FOOTERS and local_slots(self._spark):
            Reader(self._request).check(splits.Piece(file, 0, 1) for file in self._files)
        else:
            self._verify_on_workers()
        self._verified = True

    def _verify_on_workers(self) -> None:
        numbers, shares = self._share_out(local_slots(self._spark) or _CHECKING_TASKS)
        request = self._request

        def check(number: int, batches: Batches) -> Batches:
            for _ in batches:
                try:
                    Reader(request).check(splits.unpack(shares[number]))
                except ScanSurprise as surprise:
                    yield pa.RecordBatch.from_pydict({"surprise": [str(surprise)]})

        for row in run_task(numbers, check, _SURPRISES).collect():
            raise ScanSurprise(row.surprise)

    def _share_out(self, max_tasks: int) -> tuple[DataFrame, list[bytes]]:
        """Return a partition of one row for each task, and the packed pieces of each."""
        if max_tasks not in self._shares:
            shares = [splits.pack(pieces) for pieces in splits.split(self._files, max_tasks)]
            self._shares[max_tasks] = self._spark.range(0, len(shares), 1, len(shares)), shares
        return self._shares[max_tasks]
