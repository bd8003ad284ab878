"""Writes the tables of the performance page. Its summaries are read off those, so they cover earlier runs too."""

import os
import platform
import re
from pathlib import Path
from statistics import geometric_mean

from tools.bench.samples import Result
from tools.bench.scenarios import KIB, MIB, SCENARIOS, Cell

Row = dict[str, str]  # by heading
CALL, CORES, RATIO, OF_MEMCPY = "µs per call", "Cores", "Ratio", "Of `memcpy`"
LARGE = MIB


def size_name(size: int) -> str:
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if size >= unit and size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


def cell_name(cell: Cell) -> str:
    return f"{cell[0]}, {size_name(cell[1])}" if cell[1] else cell[0]


def table(rows: list[Row]) -> str:
    """Without the columns that are empty."""
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    lines = [headings, ["---"] + ["--:"] * (len(headings) - 1), *([row[name] for name in headings] for row in rows)]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def rows_of(text: str) -> list[Row]:
    lines = [[word.strip() for word in line.split("|")[1:-1]] for line in text.splitlines() if line.startswith("|")]
    return [dict(zip(lines[0], line, strict=True)) for line in lines[2:]]


def number(text: str) -> float:
    return float(text.strip("*").replace(",", ""))


def times_in(row: Row) -> dict[str, float]:
    return {name: number(text) for name, text in row.items() if name not in (CALL, CORES, RATIO, OF_MEMCPY)}


def time_text(time: float) -> str:
    return f"{time:,.{3 if time < 1 else 2 if time < 100 else 0}f}"


def ratio_text(ratio: float) -> str:
    return f"**{ratio:.2f}**" if round(ratio, 2) < 1 else f"{ratio:.2f}"


def details(results: dict[Cell, Result]) -> str:
    return table(
        [
            {
                CALL: cell_name(cell),
                CORES: result.placement,
                **{name: time_text(time) for name, time in result.times.items()},
                RATIO: ratio_text(result.ratio),
                OF_MEMCPY: f"{result.of_memcpy:.0%}" if cell[1] >= LARGE else "",
            }
            for cell, result in results.items()
        ]
    )


def lost(rows: list[Row]) -> list[Row]:
    return [row for row in rows if number(row[RATIO]) < 1]


def summary(tables: dict[str, list[Row]]) -> str:
    lines = []
    for scenario, rows in tables.items():
        worst = min(rows, key=lambda row: number(row[RATIO]))
        # A ratio that the table rounds to zero would have no logarithm.
        mean = geometric_mean(max(number(row[RATIO]), 0.001) for row in rows)
        lines.append(
            {
                "Scenario": f"`{scenario}`",
                "Mean ratio": ratio_text(mean),
                "Worst cell": f"{worst[RATIO]} ({worst[CALL]})",
                "Cells lost": f"{len(lost(rows))} of {len(rows)}",
            }
        )
    return table(lines)


def losses(tables: dict[str, list[Row]]) -> str:
    lines = []
    for scenario, rows in tables.items():
        for row in lost(rows):
            peers = {name: time for name, time in times_in(row).items() if name != "libcomm"}
            fastest = min(peers, key=peers.__getitem__)
            lines.append(
                {
                    "Cell": f"`{scenario}`: {row[CALL]}",
                    "Fastest peer": fastest,
                    "Its µs": row[fastest],
                    "libcomm's µs": row["libcomm"],
                    RATIO: row[RATIO],
                }
            )
    return table(sorted(lines, key=lambda line: number(line[RATIO]))) if lines else "libcomm lost no cell."


def machine() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    cores = len(os.sched_getaffinity(0))
    linux = platform.release().split("-")[0]
    return f"{cores} cores ({model[1] if model else platform.machine()}) with Linux {linux}"


def section(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)


def fill(path: Path, name: str, body: str) -> None:
    """Replaces what stands between <!-- NAME --> and the next <!-- end -->."""
    text, count = section(name).subn(lambda _: f"{body}\n", path.read_text(), count=1)
    if not count:
        raise SystemExit(f"{path} has no <!-- {name} --> with an <!-- end --> after it")
    path.write_text(text)


def publish(root: Path, sections: dict[str, str]) -> dict[str, list[Row]]:
    """Rewrites these sections and the summaries, and returns the table of each scenario that the page then has."""
    path = root / "docs/performance.md"
    for name, body in sections.items():
        fill(path, name, body)
    found = {scenario: section(scenario).search(path.read_text()) for scenario in SCENARIOS}
    tables = {scenario: rows for scenario, text in found.items() if text and (rows := rows_of(text[0]))}
    fill(path, "losses", losses(tables))
    for summarised in (path, root / "README.md"):
        fill(summarised, "summary", summary(tables))
    return tables
