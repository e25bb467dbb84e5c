"""Delta's jars for a local Spark: fetched by Spark once, and from then on read from a cache.

`spark.jars.packages` would resolve them at every start. It also puts all of them, with their dependencies,
on the path of each Python worker, which then reads their tables of contents again for every task.
"""

import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from pyspark.find_spark_home import _find_spark_home
from pyspark.sql import SparkSession

from rds_spark.errors import RdsError

_PRINT_JARS = "import sys; print(*(path for path in sys.path if path.endswith('.jar')), sep='\\n')"
_MAVEN_SETTINGS = (
    "spark.jars.ivy",
    "spark.jars.ivySettings",
    "spark.jars.repositories",
    "spark.jars.excludes",
)
_JAVA_ERROR = re.compile(r'^Exception in thread "main" [\w.$]+: (.+)$', re.MULTILINE)
_NETWORK_ERROR = re.compile(r"^\s*(Host \S+ not found|(?i:server access error|server error).*)", re.MULTILINE)


def delta_package() -> str:
    """Return the Maven coordinates that match the installed pyspark and delta-spark."""
    try:
        from delta import configure_spark_with_delta_pip
    except ImportError:
        raise RdsError("Delta tables need delta-spark. Install it: pip install delta-spark.") from None
    return str(configure_spark_with_delta_pip(SparkSession.Builder())._options["spark.jars.packages"])


def delta_jars(settings: dict[str, str]) -> list[Path]:
    """Return the jars that Delta adds to Spark's own. `settings` may name a mirror to fetch them from."""
    package = delta_package()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "rds_spark", "jars")
    folder = cache / package.replace(":", "_")
    if not folder.is_dir():
        logging.getLogger("rds_spark").warning("Fetching %s, which happens once.", package)
        try:
            cache.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=cache) as scratch:
                _fetch(package, settings, Path(scratch)).rename(folder)
        except OSError as error:
            if not folder.is_dir():  # else another process was quicker
                raise RdsError(
                    f"Cannot keep Delta's jars in {cache}: {error.strerror}. Set XDG_CACHE_HOME."
                ) from None
    return sorted(folder.glob("*.jar"))


def _fetch(package: str, settings: dict[str, str], scratch: Path) -> Path:
    """Have spark-submit resolve the package, and return a new folder with the jars that Spark lacks."""
    home = Path(_find_spark_home())
    script = scratch / "print_jars.py"
    script.write_text(_PRINT_JARS)
    command = [str(home / "bin" / ("spark-submit.cmd" if os.name == "nt" else "spark-submit"))]
    command += [f"--conf={key}={settings[key]}" for key in _MAVEN_SETTINGS if key in settings]
    command += ["--master=local", f"--packages={package}", f"--conf=spark.pyspark.python={sys.executable}"]
    run = subprocess.run([*command, str(script)], capture_output=True, text=True, check=False)
    jars = [Path(line) for line in run.stdout.splitlines() if line.endswith(".jar")]
    if run.returncode or not jars:
        raise RdsError(
            f"Cannot fetch Delta's jars ({package}): {_reason(run.stderr)}. Name a repository that has them "
            "with --conf spark.jars.repositories=URL, or use Parquet files."
        )
    shipped = {_artifact(jar.name) for jar in (home / "jars").glob("*.jar")}
    fetched = scratch / "jars"
    fetched.mkdir()
    for jar in jars:
        names = {_artifact(jar.name), _artifact(jar.name.partition("_")[2])}  # Ivy puts "group_" in front
        if not names & shipped:
            shutil.copy(jar, fetched)
    return fetched


def _reason(log: str) -> str:
    """Return Ivy's verdict, and its first network error: to Ivy, what it cannot reach is "not found" too."""
    verdict = _JAVA_ERROR.findall(log) or log.strip().splitlines()[-1:] or ["spark-submit named no jar"]
    return "; ".join(it.strip("[]. ") for it in (verdict[0], *_NETWORK_ERROR.findall(log)[:1]))


def _artifact(file_name: str) -> str:
    return re.sub(r"-\d+\.\d.*", "", file_name)
