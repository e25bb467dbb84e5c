import os
import subprocess
import sys
import zipfile
from pathlib import Path

import rds_spark

PROGRAM = """
import numpy, rds_spark.core.hashing as hashing
hashing.hash_longs(numpy.zeros(1, "u8"))
print(".zip" in hashing.__file__, len(hashing.hash_longs.stats.cache_hits))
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
