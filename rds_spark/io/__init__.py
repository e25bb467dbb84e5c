"""Paths and files, without Spark."""

from rds_spark.io.filesystems import FileSystem, LocalFileSystem, SparkFileSystem
from rds_spark.io.location import TABLE_PREFIX, Location, PathLike, glob_escape, mask_passwords

__all__ = [
    "TABLE_PREFIX",
    "FileSystem",
    "LocalFileSystem",
    "Location",
    "PathLike",
    "SparkFileSystem",
    "glob_escape",
    "mask_passwords",
]
