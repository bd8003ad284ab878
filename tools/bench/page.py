"""Turns times into the tables and the plot of the performance page."""

import os
import platform
import re
from pathlib import Path
from statistics import geometric_mean

import matplotlib.pyplot as plt

Cell = tuple[str, int]  # collective and bytes
Times = dict[str, dict[Cell, float]]  # microseconds, by library


def size_name(size: int) -> str:
    for unit, name in ((2**20, "MiB"), (2**10, "KiB")):
        if size >= unit and size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


def cell_name(cell: Cell) -> str:
    return f"{cell[0]}, {size_name(cell[1])}" if cell[1] else cell[0]


def ratios(times: Times) -> dict[Cell, float]:
    peers = [cells for name, cells in times.items() if name != "libcomm"]
    return {cell: min(peer[cell] for peer in peers) / ours for cell, ours in times["libcomm"].items()}


def table(rows: list[list[str]]) -> str:
    rule = ["---"] + ["--:"] * (len(rows[0]) - 1)
    return "\n".join("| " + " | ".join(row) + " |" for row in [rows[0], rule, *rows[1:]])


def ratio_text(ratio: float) -> str:
    return f"**{ratio:.2f}**" if round(ratio, 2) < 1 else f"{ratio:.2f}"


def details(times: Times) -> str:
    rows = [["µs per call", *times, "Ratio"]]
    for cell, ratio in ratios(times).items():
        shown = [f"{one[cell]:.2f}" if one[cell] < 100 else f"{one[cell]:,.0f}" for one in times.values()]
        rows.append([cell_name(cell), *shown, ratio_text(ratio)])
    return table(rows)


def summary(results: dict[str, Times]) -> str:
    rows = [["Scenario", "Mean ratio", "Worst cell", "Cells lost"]]
    for scenario, times in results.items():
        cells = ratios(times)
        worst = min(cells, key=cells.__getitem__)
        lost = sum(round(ratio, 2) < 1 for ratio in cells.values())
        mean = geometric_mean(cells.values())
        rows.append(
            [f"`{scenario}`", f"{mean:.2f}", f"{cells[worst]:.2f} ({cell_name(worst)})", f"{lost} of {len(cells)}"]
        )
    return table(rows)


def hardware() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    cores = len(os.sched_getaffinity(0))
    linux = platform.release().split("-")[0]
    return f"Measured on {cores} cores of an {model[1] if model else platform.machine()} processor, with Linux {linux}."


def plot(results: dict[str, Times], path: Path) -> None:
    """Each peer's time over libcomm's, in a row for each scenario and a column for each collective."""
    shown = {scenario: times for scenario, times in results.items() if scenario != "pool"}
    collectives = list(dict.fromkeys(name for times in shown.values() for name, size in times["libcomm"] if size))
    peers = list(dict.fromkeys(name for times in shown.values() for name in times if name != "libcomm"))
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "libcomm", "font.size": 9})
    figure, grid = plt.subplots(
        len(shown), len(collectives), figsize=(11, 6), sharey=True, squeeze=False, layout="constrained"
    )
    lines = {}
    for row, (scenario, times) in zip(grid, shown.items(), strict=True):
        row[0].set_ylabel(scenario)
        for axes, collective in zip(row, collectives, strict=True):
            cells = [cell for cell in times["libcomm"] if cell[0] == collective]
            sizes = [size for _, size in cells]
            lines["libcomm"] = axes.axhline(1, color="black")
            for peer in filter(times.__contains__, peers):
                slowdown = [times[peer][cell] / times["libcomm"][cell] for cell in cells]
                (lines[peer],) = axes.loglog(sizes, slowdown, ".-", color=f"C{peers.index(peer)}")
            axes.set_xticks(sizes, [size_name(size).replace(" ", "").removesuffix("iB") for size in sizes], fontsize=7)
            axes.set_yticks([1, 2, 5, 10, 50], ["1", "2", "5", "10", "50"])
            axes.minorticks_off()
            axes.grid(alpha=0.3)
    for axes, collective in zip(grid[0], collectives, strict=True):
        axes.set_title(collective)
    figure.suptitle("Each library's time over libcomm's, by message size: above the black line, libcomm is faster")
    figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=len(lines))
    figure.savefig(path, metadata={"Date": None})


def fill(path: Path, sections: dict[str, str]) -> None:
    """Replaces what stands between each <!-- NAME --> and the next <!-- end -->."""
    text = path.read_text()
    for name, body in sections.items():
        before, mark, rest = text.partition(f"<!-- {name} -->\n")
        if mark:
            text = f"{before}{mark}{body}\n{rest[rest.index('<!-- end -->') :]}"
    path.write_text(text)


def publish(results: dict[str, Times], root: Path) -> None:
    sections = {scenario: details(times) for scenario, times in results.items()}
    sections |= {"summary": summary(results), "hardware": hardware()}
    for page in (root / "README.md", root / "docs/performance.md"):
        fill(page, sections)
    plot(results, root / "docs/performance.svg")
