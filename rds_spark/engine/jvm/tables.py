"""The allowlist of tables, read options and settings, and the files of a scan."""

import json
from typing import Any

from pyspark.sql import SparkSession

from rds_spark.engine.jvm.access import Unavailable
from rds_spark.engine.jvm.file_scan import DataColumn, File, Query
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
    _DELTA: {
        "org.apache.spark.sql.delta.stats.PreparedDeltaFileIndex",
        "org.apache.spark.sql.delta.files.TahoeBatchFileIndex",
    },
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


def is_delta(relation: Any) -> bool:
    return class_name(relation.fileFormat()) == _DELTA


def delta_version(spark: SparkSession, relation: Any) -> int | None:
    """Return the version of a Delta table, or None for Parquet files. Refuse any other table."""
    kind, index = class_name(relation.fileFormat()), relation.location()
    if kind not in _INDEXES:
        raise Unavailable(f"the files are read by {kind}")
    if (lister := class_name(index)) not in _INDEXES[kind]:
        raise Unavailable(f"the files are listed by {lister}")
    for option in fetch(spark, relation.options().keys()):
        if option.lower() not in _OPTIONS:
            raise Unavailable(f"the table is read with the option {option!r}")
    if kind == _PARQUET:
        return None
    protocol = index.protocol()
    if protocol.minReaderVersion() > _NEWEST_READER_VERSION:
        raise Unavailable(f"the Delta table needs reader version {protocol.minReaderVersion()}")
    if unknown := set(fetch(spark, protocol.readerFeatureNames())) - _READER_FEATURES:
        raise Unavailable(f"the Delta table has the feature {min(unknown)}")
    return index.version()


def physical_fields(spark: SparkSession, relation: Any, schema: Any) -> list[dict[str, Any]]:
    """Return the fields of `schema` under the names that they have in the files."""
    file_format = relation.fileFormat()
    if not is_delta(relation) or file_format.columnMappingMode().name() == "none":
        return fetch(spark, schema.jsonValue())["fields"]
    fields = fetch(spark, file_format.prepareSchemaForRead(schema).jsonValue())["fields"]
    if '"elementType": {"type": "struct"' in json.dumps(fields):
        raise Unavailable("the Delta table maps the names of fields inside an array")
    return fields


def list_files(spark: SparkSession, scan: Any, relation: Any, query: int) -> list[File]:
    """Return the files that pass the partition filters, in the order of their paths."""
    files, index = [], relation.location()
    table = index.path().toUri().toString() if is_delta(relation) else None
    for folder in fetch(spark, index.listFiles(scan.partitionFilters(), scan.dataFilters())):
        values = tuple(folder["values"]["values"])
        for entry in folder["files"]:
            status, notes = entry["fileStatus"], entry["metadata"]
            modified = None if table else status["modification_time"]
            vector = None
            if any(key.startswith("row_index_filter") for key in notes):
                if table is None or notes["row_index_filter_type"] != "IF_CONTAINED":
                    raise Unavailable("a file has an unknown filter on its rows")
                vector = table, notes["row_index_filter_id_encoded"]
            files.append(File(status["path"]["uri"], status["length"], modified, values, query, vector))
    return sorted(files, key=lambda file: file.uri)


def read_settings(spark: SparkSession, queries: list[Query]) -> tuple[bool, bool]:
    """Return whether names match by case, and whether other writers' dates count as Gregorian."""
    conf = spark._jsparkSession.sessionState().conf()
    if conf.ignoreCorruptFiles():
        raise Unavailable("spark.sql.files.ignoreCorruptFiles is set")
    types = " ".join(
        map(str, {it.type for query in queries for it in query.nodes if isinstance(it, DataColumn)})
    )
    if "timestamp" in types and conf.isParquetINT96TimestampConversion():
        raise Unavailable("spark.sql.parquet.int96TimestampConversion is set")
    gregorian = ("date" in types or "timestamp" in types) and all(
        conf.getConfString(f"spark.sql.parquet.{kind}RebaseModeInRead").upper() == "CORRECTED"
        for kind in ("datetime", "int96")
    )
    return conf.caseSensitiveAnalysis(), gregorian
