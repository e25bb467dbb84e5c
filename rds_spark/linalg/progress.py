"""Progress of a long fit, as plain lines that suit a terminal, a notebook and a log alike."""

import os
import sys
import time

_QUIET_SECONDS = 10.0


class Progress:
    """Writes to stderr, at most once in ten seconds. RDS_SPARK_PROGRESS=0 silences it."""

    def __init__(self, title: str) -> None:
        self.note = ""  # what the next line says of the state of the fit
        self.is_silent = os.environ.get("RDS_SPARK_PROGRESS") == "0"
        self._title = title
        self._started = self._shown = time.monotonic()

    def passed(self, passes: int) -> None:
        now = time.monotonic()
        if now - self._shown >= _QUIET_SECONDS and not self.is_silent:
            self._shown = now
            line = f"{self._title}: pass {passes} done after {now - self._started:,.0f} s"
            print(f"{line}, {self.note}" if self.note else line, file=sys.stderr, flush=True)
