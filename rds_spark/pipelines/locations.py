"""What a job's input or output names: a catalog table, or a path and its format."""

import fnmatch
import glob
import itertools
import os
import posixpath
import re
from dataclasses import dataclass
from typing import Literal, TypeAlias

from rds_spark.errors import StorageError
from rds_spark.pipelines.files import Files, LocalFiles

InputFormat: TypeAlias = Literal["delta", "parquet", "orc", "json", "csv", "libsvm"]
OutputFormat: TypeAlias = Literal["delta", "parquet", "orc", "json", "csv"]

TABLE_PREFIX = "table:"
_SMALL_BYTES = 2 << 20
_COMPRESSION = re.compile(r"\.(gz|bz2|zst|deflate|lz4|snappy)$")
_FORMAT_OF_EXTENSION = {
    ".delta": "delta",
    ".parquet": "parquet",
    ".orc": "orc",
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    ".csv": "csv",
    ".tsv": "csv",
    ".libsvm": "libsvm",
    ".svm": "libsvm",
}


@dataclass(frozen=True)
class Location:
    """`name` is a path, or with the format "table" a name in the catalog.

    `files` is None where nothing can look at the path: under Spark Connect.
    """

    name: str
    format: str
    files: Files | None = None

    def __str__(self) -> str:
        return TABLE_PREFIX + self.name if self.format == "table" else self.name

    def overlaps(self, other: "Location") -> bool:
        """Say whether the names show that both are one place, or one inside the other.

        This one may be a pattern.
        """
        if "table" in (self.format, other.format):
            short, long = sorted((it.name.lower().replace("`", "") for it in (self, other)), key=len)
            return self.format == other.format and long in (short, f"default.{short}")
        paths = (posixpath.normpath(re.sub("^file:/+", "/", it.name)) for it in (self, other))
        ours, theirs = (path.rstrip("/").split("/") for path in paths)
        return all(a == b or _matches(b, a) for a, b in zip(ours, theirs, strict=False))

    @property
    def pattern(self) -> str:
        """The path for Spark's file readers, to which a bracket in a real name would be a pattern."""
        is_literal = self.files is not None and self.files.exists(self.name)
        return re.sub(r"[*?\[\]{}]", r"\\\g<0>", self.name) if is_literal else self.name

    @property
    def is_small(self) -> bool:
        """Whether it is known, without Spark, to hold 2 MB at most."""
        if not isinstance(self.files, LocalFiles) or glob.has_magic(self.name):
            return False
        paths = itertools.chain([self.name], glob.iglob(f"{self.name}/**/*", recursive=True))
        try:
            sizes = (os.path.getsize(path) for path in paths if os.path.isfile(path))
            return all(total <= _SMALL_BYTES for total in itertools.accumulate(sizes))
        except OSError:  # a file was vacuumed meanwhile
            return False

    @property
    def is_transactional(self) -> bool:
        return self.format in ("delta", "table")


def input_location(path: str, given: InputFormat | None, files: Files | None) -> Location:
    """Find the format of what `path` holds. A path that is not there may be a pattern."""
    if files is None:
        return Location(path, given or format_by_extension(path) or "delta")
    is_there = files.exists(path)
    if not is_there and not re.search(r"[*?\[{]", path):
        raise StorageError(f"The input {path} does not exist. For a catalog table, write table:NAME.")
    table = _delta_table_around(path, files)
    if table == path and given in (None, "delta"):
        return Location(path, "delta", files)
    if table is not None:
        raise StorageError(
            f"The files of the Delta table {table} hold deleted rows too. "
            "Give the table itself as input, without a format, and filter it with --where."
        )
    found = given or _format_of_contents(path, files) or format_by_extension(path)
    if found is None:
        raise StorageError(
            f"Cannot tell the format of {path} from the names of its files. Pass --format with one of "
            "delta, parquet, orc, json, csv and libsvm."
        )
    return Location(path, found, files)


def output_location(path: str, given: OutputFormat | None, files: Files | None) -> Location:
    """Choose the format to write: the one asked for, that of the old output, or else Delta."""
    if files and (table := _delta_table_around(path, files)) not in (None, path):
        raise StorageError(f"{path} is part of the Delta table {table}. Give the table, and --replace-where.")
    old = stored_format(path, files) if files else None
    chosen = given or old or format_by_extension(path)
    extension = posixpath.splitext(path)[1]
    if chosen == "libsvm" or _COMPRESSION.search(path) or (chosen is None and extension[1:].isalpha()):
        raise StorageError(
            f"Cannot write a {extension} file. End the output in .parquet, .orc, .jsonl or .csv, "
            "or leave the extension off for Delta."
        )
    return Location(path, chosen or "delta", files)


def stored_format(path: str, files: Files) -> str | None:
    """Return the format of a file, or of a folder that Spark wrote. Any other folder has none."""
    names = files.names(path)
    if names is None:
        return format_by_extension(path) if files.exists(path) else None
    if "_delta_log" in names:
        return "delta"
    is_sparks = all(name.startswith("part-") or "=" in name for name in _visible(names))
    return _format_of_contents(path, files) if is_sparks else None


def holds_data(path: str, files: Files) -> bool:
    """An empty folder holds none, nor does a Delta table whose first write failed."""
    names = files.names(path)
    if names is None:
        return files.exists(path)
    if "_delta_log" in names:
        return any(name.endswith(".json") for name in files.names(f"{path}/_delta_log") or [])
    return bool(names)


def format_by_extension(path: str) -> str | None:
    return _FORMAT_OF_EXTENSION.get(posixpath.splitext(_COMPRESSION.sub("", path.lower()))[1])


def _format_of_contents(folder: str, files: Files) -> str | None:
    for name in _visible(files.names(folder) or []):
        found = _format_of_contents(f"{folder}/{name}", files) if "=" in name else format_by_extension(name)
        if found:
            return found
    return None


def _delta_table_around(path: str, files: Files) -> str | None:
    """Return the Delta table that `path` is, or whose partition or data file it is."""
    while not files.exists(f"{path}/_delta_log"):
        parent, name = posixpath.split(path)
        if not re.search(r"[=*]|^part-", name):
            return None
        path = parent
    return path


def _matches(name: str, pattern: str) -> bool:
    """Match one part of a path as Hadoop does, which also knows {this,that}."""
    if choice := re.fullmatch(r"(.*)\{([^{}]*)\}(.*)", pattern):
        return any(_matches(name, choice[1] + it + choice[3]) for it in choice[2].split(","))
    return fnmatch.fnmatchcase(name, pattern)


def _visible(names: list[str]) -> list[str]:
    return [name for name in names if not name.startswith((".", "_"))]
