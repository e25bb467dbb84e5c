import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import xxhash

import rds_spark

PROGRAM = """
import numpy, rds_spark.core.hashing as hashing
hashing.hash_longs(numpy.zeros(1, "u8"))
print(".zip" in hashing.__file__, len(hashing._hash_longs.dispatcher.stats.cache_hits))
"""


def test_kernels_are_cached_from_a_zip_even_without_a_usable_home(tmp_path):
    package = Path(rds_spark.__file__).parent
    with zipfile.ZipFile(tmp_path / "package.zip", "w") as archive:
        for file in package.rglob("*.py*"):
            if file.suffix != ".pyc":
                archive.write(file, file.relative_to(package.parent))
    environment = {
        **os.environ,
        "PYTHONPATH": str(tmp_path / "package.zip"),
        "NUMBA_CACHE_DIR": str(tmp_path / "package.zip" / "no folder"),
        "TMPDIR": str(tmp_path),
    }
    runs = [
        subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment, cwd=tmp_path, text=True)
        for _ in range(2)
    ]
    assert [run.split() for run in runs] == [["True", "0"], ["True", "1"]]


def hashed(folder, preamble=""):
    """Return the hash of 0 from a new process, and whether its kernel came from the cache."""
    program = f"""{preamble}
import numpy, rds_spark.core.hashing as hashing
print(hashing.hash_longs(numpy.zeros(1, "u8"))[0], len(hashing._hash_longs.dispatcher.stats.cache_hits))"""
    environment = {**os.environ, "PYTHONPATH": str(folder), "NUMBA_CACHE_DIR": str(folder / "cache")}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, cwd=folder)
    return tuple(map(int, printed.split()))


@pytest.fixture
def copy(tmp_path):
    package = Path(rds_spark.__file__).parent
    shutil.copytree(package, tmp_path / "rds_spark", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


def test_an_edit_to_a_module_of_constants_or_a_damaged_entry_is_a_miss(copy):
    hashing, seeds = (copy / "rds_spark" / "core" / name for name in ("hashing.py", "sketches/seeds.py"))
    imported = "from rds_spark.core.sketches.seeds import SEED\nSPARK_SEED = u64(SEED)"
    hashing.write_text(hashing.read_text().replace("SPARK_SEED = u64(42)", imported))
    seeds.with_name("__init__.py").write_text("")
    for seed in (1, 2):
        seeds.write_text(f"SEED = {seed}{' ' * seed}")  # of another size, for Python's own cache
        assert hashed(copy) == (xxhash.xxh64_intdigest(bytes(8), seed), 0)
    entries = list((copy / "cache").rglob("*.nbc"))
    assert entries
    for entry in entries:
        entry.write_bytes(b"damaged")
    assert hashed(copy) == (xxhash.xxh64_intdigest(bytes(8), 2), 0)


@pytest.mark.parametrize("private", ["_CacheLocator", "IndexDataCacheFile._save_data"])
def test_kernels_run_without_a_cache_if_numba_changes(copy, private):
    preamble = f"from numba.core import caching; del caching.{private}"
    assert hashed(copy, preamble) == (xxhash.xxh64_intdigest(bytes(8), 42), 0)
    assert not list(copy.rglob("*.nbc"))
