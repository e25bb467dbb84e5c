"""Progress of an iterative method: a log record for each step, and a bar on stderr."""

import contextlib
import logging
import os
import sys
import time
from typing import Any

_QUIET_SECONDS = 10.0
_log = logging.getLogger("rds_spark")


class Progress:
    """By default the bar appears after ten seconds, unless RDS_SPARK_PROGRESS=0. Close it at the end."""

    def __init__(self, title: str, show: bool | None = None) -> None:
        self.note = ""  # the state of the iteration, shown from the next step on
        self._title, self._started, self._delay = title, time.monotonic(), 0.0 if show else _QUIET_SECONDS
        self._is_shown = os.environ.get("RDS_SPARK_PROGRESS") != "0" if show is None else show
        self._bar: Any = None

    def update(self, passes: int) -> None:
        """Say how many passes over the rows are done."""
        seconds = time.monotonic() - self._started
        _log.info("%s: %d passes in %.1f s. %s", self._title, passes, seconds, self.note)
        if self._is_shown and seconds >= self._delay:
            with contextlib.suppress(ImportError):  # A package shipped as a zip brings no requirements.
                self._draw(passes)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _draw(self, passes: int) -> None:
        from tqdm import tqdm

        if self._bar is None:
            interval = 0 if sys.stderr.isatty() else self._delay  # A log file keeps every redraw.
            options = {"unit": " passes", "mininterval": interval, "miniters": 0, "postfix": self.note}
            self._bar = tqdm(desc=self._title, initial=passes, **options)
        else:
            self._bar.set_postfix_str(self.note, refresh=False)
            self._bar.update(passes - self._bar.n)
