"""Paths and files, without Spark."""

from rds_spark.io.filesystems import FileSystem, LocalFileSystem, SparkFileSystem
from rds_spark.io.location import (
    TABLE_PREFIX,
    Location,
    PathLike,
    glob_escape,
    is_on_databricks,
    mask_passwords,
)
