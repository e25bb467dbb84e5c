"""Checks that Java suits Spark. The Makefile runs this before anything is installed, so it imports little."""

import os
import re
import subprocess
import sys

from rds_spark.errors import RdsError

NEWEST_SPARK = (4, 2)
_JAVAS_FROM_SPARK = {(4, 2): (17, 21, 25), (4, 0): (17, 21), (3, 5): (8, 11, 17)}
_ADVICE = "Install Java 17 (apt install openjdk-17-jre-headless, or brew install openjdk@17)"


def require_java(spark_version: tuple[int, ...] = NEWEST_SPARK) -> None:
    """Raise unless the Java that Spark would pick is one that it runs on."""
    home = os.environ.get("JAVA_HOME")
    java = os.path.join(home, "bin", "java") if home else "java"
    try:
        banner = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
    except OSError:
        banner = ""
    found = re.search(r'version "(?:1\.)?(\d+)', banner)
    if found is None:
        where = f"JAVA_HOME ({home})" if home else "the PATH"
        raise RdsError(f"Spark needs Java, and there is none in {where}. {_ADVICE}.")
    suitable = next(javas for spark, javas in _JAVAS_FROM_SPARK.items() if spark_version >= spark)
    if int(found[1]) not in suitable:
        raise RdsError(
            f"Spark runs on Java {' or '.join(map(str, suitable))}, not on Java {found[1]}. "
            f"{_ADVICE} and point JAVA_HOME at it."
        )


if __name__ == "__main__":
    try:
        require_java()
    except RdsError as error:
        sys.exit(str(error))
