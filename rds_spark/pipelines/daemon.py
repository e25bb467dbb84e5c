"""Spark's daemon of Python workers, for the session of a job: it imports once what each would import."""

import gc
import importlib
import runpy
import sys

_LIBRARIES = ("pyspark.worker", "pandas", "numba", "rds_spark.engine")

if __name__ == "__main__":
    # Spark puts its own zip of PySpark first. That has no bytecode, so each start would compile it.
    sys.path.sort(key=lambda path: path.endswith(("pyspark.zip", "-src.zip", ".jar")))
    if sys.platform == "linux":  # on macOS, some system libraries do not survive a fork
        gc.disable()
        for name in _LIBRARIES:
            importlib.import_module(name)
        gc.freeze()
        gc.enable()
    runpy.run_module("pyspark.daemon", run_name="__main__", alter_sys=True)
