"""Time rds_spark beside its peers."""

import argparse
import functools
import importlib
import os
import pkgutil
from pathlib import Path

from benchmarks import report, suites


def main() -> None:
    names = [module.name for module in pkgutil.iter_modules(suites.__path__) if module.name != "interfaces"]
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("suites", nargs="*", default=names, help="which to run; `interfaces` only if named")
    parser.add_argument("--only", default="", help="a regular expression over each row's work and input")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows of the inputs")
    parser.add_argument("--seed", type=int, default=0, help="of the generated inputs")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of each contender")
    parser.add_argument(
        "--budget", type=float, default=5, help="seconds after which a contender stops repeating"
    )
    parser.add_argument("--no-peers", action="store_true", help="time only our side")
    parser.add_argument(
        "--folder", type=Path, default=Path("build/benchmarks"), help="keeps generated inputs"
    )
    parser.add_argument("--record", action="store_true", help="write the rows and the chart to docs/")
    options = parser.parse_args()
    if options.record and options.no_peers:
        parser.error("--record needs the peers")

    # Spark runs a task per core, so MLlib is fastest with one BLAS thread in each. The JVM inherits this;
    # NumPy is loaded first, so that single-machine peers in this process keep every core.
    importlib.import_module("scipy.linalg")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    from benchmarks.harness import Bench

    def show(title: str, row: report.Row) -> None:
        print(row, flush=True)
        if options.record:
            report.record(title, row)

    for name in options.suites:
        suite = importlib.import_module(f"benchmarks.suites.{name}")
        print(f"\n## {suite.TITLE}\n\n{report.header()}", flush=True)
        suite.run(
            Bench(
                folder=options.folder.absolute(),
                scale=options.scale,
                seed=options.seed,
                repeats=options.repeats,
                budget=options.budget,
                only=options.only,
                peers=not options.no_peers,
                on_row=functools.partial(show, suite.TITLE),
            )
        )
    if options.record:
        report.draw_chart()


if __name__ == "__main__":
    main()
