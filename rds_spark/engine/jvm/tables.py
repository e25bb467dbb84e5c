"""The allowlist of tables, read options and settings, and the files of a scan."""

from typing import Any

from pyspark.sql import SparkSession

from rds_spark.engine.jvm.access import Unavailable
from rds_spark.engine.jvm.file_scan import DataColumn, File, Origin, ReadSchema
from rds_spark.engine.jvm.objects import class_name, fetch

_PARQUET = "org.apache.spark.sql.execution.datasources.parquet.ParquetFileFormat"
_DELTA = "org.apache.spark.sql.delta.DeltaParquetFileFormat"
_INDEXES = {
    _PARQUET: {
        "org.apache.spark.sql.execution.datasources.InMemoryFileIndex",
        "org.apache.spark.sql.execution.datasources.CatalogFileIndex",
        "org.apache.spark.sql.execution.streaming.MetadataLogFileIndex",
        "org.apache.spark.sql.execution.streaming.runtime.MetadataLogFileIndex",
    },
    _DELTA: {"org.apache.spark.sql.delta.stats.PreparedDeltaFileIndex"},
}
# These choose files, a schema or partition values, all of which we take from Spark, or matter only to writes.
_OPTIONS = {
    "basepath",
    "compression",
    "mergeschema",
    "modifiedafter",
    "modifiedbefore",
    "path",
    "pathglobfilter",
    "paths",
    "recursivefilelookup",
    "serialization.format",
    "timestampasof",
    "timezone",
    "versionasof",
}
# Each either leaves the data files plain, or shows in the plan, in a column's type or in a footer when used.
_READER_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "variantType-preview",
}
_NEWEST_READER_VERSION = 3


def delta_version(spark: SparkSession, relation: Any) -> int | None:
    """Return the version of a Delta table, or None for Parquet files. Refuse any other table."""
    file_format, index = relation.fileFormat(), relation.location()
    kind = class_name(file_format)
    if kind not in _INDEXES:
        raise Unavailable(f"the files are read by {kind}")
    if (lister := class_name(index)) not in _INDEXES[kind]:
        raise Unavailable(f"the files are listed by {lister}")
    for option in fetch(spark, relation.options().keys()):
        if option.lower() not in _OPTIONS:
            raise Unavailable(f"the table is read with the option {option!r}")
    if kind == _PARQUET:
        return None
    if file_format.columnMappingMode().name() != "none":
        raise Unavailable("the Delta table uses column mapping")
    protocol = index.protocol()
    if protocol.minReaderVersion() > _NEWEST_READER_VERSION:
        raise Unavailable(f"the Delta table needs reader version {protocol.minReaderVersion()}")
    if unknown := set(fetch(spark, protocol.readerFeatureNames())) - _READER_FEATURES:
        raise Unavailable(f"the Delta table has the feature {min(unknown)}")
    return index.version()


def list_files(spark: SparkSession, scan: Any, relation: Any, *, immutable: bool) -> list[File]:
    """Return the files that pass the partition filters, in the order of their paths."""
    files = []
    for folder in fetch(spark, relation.location().listFiles(scan.partitionFilters(), scan.dataFilters())):
        values = tuple(folder["values"]["values"])
        for entry in folder["files"]:
            if any(key.startswith("row_index_filter") for key in entry["metadata"]):
                raise Unavailable("the Delta table has rows hidden by deletion vectors")
            status = entry["fileStatus"]
            modified = None if immutable else status["modification_time"]
            files.append(File(status["path"]["uri"], status["length"], modified, values))
    return sorted(files, key=lambda file: file.uri)


def read_schema(spark: SparkSession, columns: list[Origin]) -> ReadSchema:
    """Return the columns with the settings that bear on them."""
    conf = spark._jsparkSession.sessionState().conf()
    if conf.ignoreCorruptFiles():
        raise Unavailable("spark.sql.files.ignoreCorruptFiles is set")
    types = " ".join(map(str, {column.type for column in columns if isinstance(column, DataColumn)}))
    if "timestamp" in types and conf.isParquetINT96TimestampConversion():
        raise Unavailable("spark.sql.parquet.int96TimestampConversion is set")
    gregorian = ("date" in types or "timestamp" in types) and all(
        conf.getConfString(f"spark.sql.parquet.{kind}RebaseModeInRead").upper() == "CORRECTED"
        for kind in ("datetime", "int96")
    )
    return ReadSchema(columns, conf.caseSensitiveAnalysis(), gregorian)
