"""The tables in docs/benchmarks.md, which are the only record of the figures, and their chart."""

import re
from dataclasses import dataclass
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"
HEADINGS = ["Work", "Input", "Ours, s", "Peer", "Peer, s", "Times as fast", "Our accuracy"]
HEADINGS += ["Peer's accuracy", "Worker, MB", "Reading, s"]


@dataclass(frozen=True)
class Row:
    work: str
    data: str
    seconds: float
    peer: str
    peer_seconds: float | None
    accuracy: str
    peer_accuracy: str
    worker_bytes: int
    floor: float | None

    def __str__(self) -> str:
        ratio = self.peer_seconds / self.seconds if self.peer_seconds else None
        cells = [self.work, self.data, _figure(self.seconds), self.peer, _figure(self.peer_seconds)]
        cells += [_figure(ratio)]
        cells += [self.accuracy, self.peer_accuracy, _figure(round(self.worker_bytes / 1e6) or None)]
        return _line([*cells, _figure(self.floor)])


def header() -> str:
    return _line(HEADINGS) + "\n" + _line(["---"] * len(HEADINGS))


def record(title: str, row: Row) -> None:
    """Put `row` in the table under the heading `title`, in place of its earlier measurement."""
    page = PAGE.read_text() if PAGE.exists() else "# Benchmarks\n"
    if f"\n## {title}\n" not in page:
        page += f"\n## {title}\n\n{header()}\n"
    table = re.compile(r"(^\|.*\n)+", re.MULTILINE).search(page, page.index(f"\n## {title}\n"))
    assert table
    lines = {_key(line): line for line in [*table[0].splitlines(), str(row)]}
    PAGE.write_text(page[: table.start()] + "\n".join(lines.values()) + "\n" + page[table.end() :])


def draw_chart() -> None:
    """Draw the ratios of the rows that have a peer: a line for each work, a dot for each input."""
    from matplotlib.figure import Figure

    ratios: dict[str, list[tuple[float, bool]]] = {}
    for cells in map(_cells, PAGE.read_text().splitlines()):
        if len(cells) == len(HEADINGS) and cells[5][:1].isdigit():
            ratios.setdefault(f"{cells[0]}  vs  {cells[3]}", []).append(
                (float(cells[5]), "Connect" in cells[1])
            )
    figure = Figure(figsize=(10, 1.3 + 0.2 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    for is_remote, label, marker in (
        (False, "classic Spark, or none", "o"),
        (True, "Spark Connect", "x"),
    ):
        dots = [(x, y) for y, found in enumerate(ratios.values()) for x, kind in found if kind == is_remote]
        axes.scatter([x for x, _ in dots], [y for _, y in dots], label=label, marker=marker, alpha=0.7)
    axes.set_yticks(range(len(ratios)), [name.replace("`", "") for name in ratios], fontsize=8)
    axes.set(xscale="log", xlabel="times as fast as the peer", ylim=(len(ratios) - 0.5, -0.5))
    axes.set_xticks(ticks := [0.2, 0.5, 1, 2, 5, 10, 20, 50, 100], [f"{tick:g}" for tick in ticks])
    axes.axvline(1, color="black", linewidth=1)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(PAGE.with_suffix(".png"), dpi=100)


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def _line(cells: list[str]) -> str:
    return "| " + " | ".join(cell.replace("|", "&#124;") for cell in cells) + " |"


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.split("|")[1:-1]]


def _key(line: str) -> tuple[str, ...]:
    work, data, _, peer, *_ = _cells(line)
    return work, data, peer
