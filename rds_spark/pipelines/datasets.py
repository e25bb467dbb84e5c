"""What a job's input or output names: a catalog table, or a path and its format."""

import fnmatch
import posixpath
import re
from dataclasses import dataclass
from typing import Literal, TypeAlias

from rds_spark import io
from rds_spark.errors import StorageError

InputFormat: TypeAlias = Literal["delta", "parquet", "orc", "json", "csv", "libsvm"]
OutputFormat: TypeAlias = Literal["delta", "parquet", "orc", "json", "csv"]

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
class Dataset:
    """A path, or with the format "table" a name in the catalog. A path may be a glob."""

    place: io.Location | str
    format: str
    is_glob: bool = False

    @property
    def name(self) -> str:
        return self.place if isinstance(self.place, str) else self.place.name

    @property
    def path(self) -> io.Location | None:
        """The path, if it can be looked at without Spark: not a table, and not under Spark Connect."""
        return self.place if isinstance(self.place, io.Location) and self.place.files else None

    def __str__(self) -> str:
        return io.TABLE_PREFIX + self.name if self.format == "table" else self.name

    def overlaps(self, other: "Dataset") -> bool:
        """Say whether, by their names, both are one place or one holds the other. This may be a glob."""
        if "table" in (self.format, other.format):
            short, long = sorted((it.name.lower().replace("`", "") for it in (self, other)), key=len)
            return self.format == other.format and long in (short, f"default.{short}")
        paths = (posixpath.normpath(re.sub("^file:/+", "/", it.name)) for it in (self, other))
        ours, theirs = (path.rstrip("/").split("/") for path in paths)
        return all(a == b or _matches(b, a) for a, b in zip(ours, theirs, strict=False))

    @property
    def pattern(self) -> str:
        """The path for Spark's file readers, to which a bracket in a real name would be a pattern."""
        return self.name if self.is_glob else io.glob_escape(self.name)

    @property
    def is_transactional(self) -> bool:
        return self.format in ("delta", "table")


def input_dataset(path: io.Location, given: InputFormat | None) -> Dataset:
    """Find the format of what `path` holds. A path that is not there may be a pattern."""
    if path.files is None:
        return Dataset(path, given or format_by_extension(path.name) or "delta", is_glob=True)
    is_there = path.exists()
    if not is_there and not re.search(r"[*?\[{]", path.name):
        raise StorageError(f"The input {path} does not exist. For a catalog table, write table:NAME.")
    table = _delta_table_around(path)
    if table == path and given in (None, "delta"):
        return Dataset(path, "delta")
    if table is not None:
        raise StorageError(
            f"The files of the Delta table {table} hold deleted rows too. "
            "Give the table itself as input, without a format, and filter it with --where."
        )
    found = given or _format_of_contents(path) or format_by_extension(path.name)
    if found is None:
        raise StorageError(
            f"Cannot tell the format of {path} from the names of its files. Pass --format with one of "
            "delta, parquet, orc, json, csv and libsvm."
        )
    return Dataset(path, found, is_glob=not is_there)


def output_dataset(path: io.Location, given: OutputFormat | None) -> Dataset:
    """Choose the format to write: the one asked for, that of the old output, or else Delta."""
    if path.files and (table := _delta_table_around(path)) not in (None, path):
        raise StorageError(f"{path} is part of the Delta table {table}. Give the table, and --replace-where.")
    old = stored_format(path) if path.files else None
    chosen = given or old or format_by_extension(path.name)
    extension = posixpath.splitext(path.name)[1]
    if chosen == "libsvm" or _COMPRESSION.search(path.name) or (chosen is None and extension[1:].isalpha()):
        raise StorageError(
            f"Cannot write a {extension} file. End the output in .parquet, .orc, .jsonl or .csv, "
            "or leave the extension off for Delta."
        )
    return Dataset(path, chosen or "delta")


def stored_format(path: io.Location) -> str | None:
    """Return the format of a file, or of a folder that Spark wrote. Any other folder has none."""
    names = path.names()
    if names is None:
        return format_by_extension(path.name) if path.exists() else None
    if "_delta_log" in names:
        return "delta"
    is_sparks = all(name.startswith("part-") or "=" in name for name in _visible(names))
    return _format_of_contents(path) if is_sparks else None


def holds_data(path: io.Location) -> bool:
    """An empty folder holds none, nor does a Delta table whose first write failed."""
    names = path.names()
    if names is None:
        return path.exists()
    if "_delta_log" in names:
        return any(name.endswith(".json") for name in (path / "_delta_log").names() or [])
    return bool(names)


def format_by_extension(path: str) -> str | None:
    return _FORMAT_OF_EXTENSION.get(posixpath.splitext(_COMPRESSION.sub("", path.lower()))[1])


def _format_of_contents(folder: io.Location) -> str | None:
    for name in _visible(folder.names() or []):
        found = None if "=" in name else format_by_extension(name)
        if found := found or _format_of_contents(folder / name):
            return found
    return None


def _delta_table_around(path: io.Location) -> io.Location | None:
    """Return the Delta table that `path` is, or whose partition or data file it is."""
    while not (path / "_delta_log").exists():
        if not re.search(r"[=*]|^part-", path.base_name):
            return None
        path = path.parent
    return path


def _matches(name: str, pattern: str) -> bool:
    """Match one part of a path as Hadoop does, which also knows {this,that}."""
    if choice := re.fullmatch(r"(.*)\{([^{}]*)\}(.*)", pattern):
        return any(_matches(name, choice[1] + it + choice[3]) for it in choice[2].split(","))
    return fnmatch.fnmatchcase(name, pattern)


def _visible(names: list[str]) -> list[str]:
    return [name for name in names if not name.startswith((".", "_"))]
