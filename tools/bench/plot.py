"""Draws the performance page's tables."""

from pathlib import Path

import matplotlib.pyplot as plt

from tools.bench import page

TICKS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100]


def draw(tables: dict[str, list[page.Row]], path: Path) -> None:
    """Each peer's time over libcomm's, in a row for each scenario and a column for each collective."""
    shown = {scenario: [row for row in rows if "," in row[page.CALL]] for scenario, rows in tables.items()}
    shown.pop("pool", None)
    everything = [row for rows in shown.values() for row in rows]
    collectives = list(dict.fromkeys(row[page.CALL].partition(",")[0] for row in everything))
    peers = list(dict.fromkeys(name for row in everything for name in page.times_in(row) if name != "libcomm"))
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "libcomm", "font.size": 9})
    figure, grid = plt.subplots(
        len(shown), len(collectives), figsize=(11, 2 * len(shown)), sharey="row", squeeze=False, layout="constrained"
    )
    lines = {}
    for strip, (scenario, rows) in zip(grid, shown.items(), strict=True):
        strip[0].set_ylabel(scenario)
        ratios = [time / times["libcomm"] for times in map(page.times_in, rows) for time in times.values()]
        lowest, highest = min(min(ratios) / 1.2, 0.5), max(ratios) * 1.2
        for axes, collective in zip(strip, collectives, strict=True):
            cells = [row for row in rows if row[page.CALL].startswith(f"{collective},")]
            sizes = [row[page.CALL].partition(",")[2].replace(" ", "").removesuffix("iB") for row in cells]
            lines["libcomm"] = axes.axhline(1, color="black")
            axes.axhspan(lowest, 1, color="red", alpha=0.08, linewidth=0)
            for peer in filter(rows[0].__contains__, peers):
                slowdown = [times[peer] / times["libcomm"] for times in map(page.times_in, cells)]
                (lines[peer],) = axes.semilogy(sizes, slowdown, ".-", color=f"C{peers.index(peer)}")
            axes.tick_params("x", labelsize=7)
            axes.set_yticks(TICKS, [f"{tick:g}" for tick in TICKS])
            axes.set_ylim(lowest, highest)
            axes.minorticks_off()
            axes.grid(alpha=0.3)
    for axes, collective in zip(grid[0], collectives, strict=True):
        axes.set_title(collective)
    figure.suptitle("Each library's time over libcomm's, by message size: in the red, libcomm is slower")
    figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=len(lines))
    figure.savefig(path, metadata={"Date": None})
    plt.close(figure)
