"""Draws a sweep's speed-up and efficiency."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from scaling import OWN_LINKS, Point, baseline_of, speed_ups

MARKERS = "os^Dv<>"
# Told apart by the colour-blind too.
COLORS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
KINDS = ["tp", "pp", "dp", "tp pp", "tp dp", "pp dp", "tp pp dp"]


def kind_of(point: Point) -> str:
    return " ".join(point.layout().split()[::2])


def draw_panel(axes: Any, points: list[Point], baseline: Point, as_efficiency: bool) -> None:
    def scaled(point: Point) -> list[float]:
        return [
            value * (baseline.ranks / point.ranks if as_efficiency else 1)
            for value in speed_ups(point, baseline)
        ]

    def mark(point: Point, shift: float, **style: object) -> None:
        least, usual, most = scaled(point)
        fill = {"markerfacecolor": "none", "alpha": 0.5} if point.is_oversubscribed() else {}
        bars = [[usual - least], [most - usual]]
        axes.errorbar(point.ranks * shift, usual, bars, capsize=3, linestyle="", **style, **fill)

    ranks = sorted({point.ranks for point in [baseline, *points]})
    ideal = [1 if as_efficiency else count / baseline.ranks for count in ranks]
    axes.plot(ranks, ideal, ":", color="grey", label="ideal")
    mark(baseline, 1, marker="o", color="grey")
    for index, kind in enumerate(KINDS):
        own = sorted((it for it in points if kind_of(it) == kind), key=lambda it: (it.ranks, -scaled(it)[1]))
        shift = 1.025 ** (index - 1)  # so that bars do not hide each other
        for point in own:
            label = kind if point is own[0] else None
            mark(point, shift, marker=MARKERS[index], color=COLORS[index], label=label)
        best = {it.ranks * shift: scaled(it)[1] for it in reversed(own) if not it.is_oversubscribed()}
        best[baseline.ranks] = 1
        axes.plot(*zip(*sorted(best.items()), strict=True), color=COLORS[index], linewidth=1)
    if any(point.is_oversubscribed() for point in points):
        axes.plot([], [], "o", color="grey", markerfacecolor="none", label="oversubscribed")
    axes.set_xscale("log", base=2)
    axes.set_xticks(ranks, [str(count) for count in ranks])
    axes.minorticks_off()
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.25)


def subject_of(points: list[Point]) -> str:
    """The model and the hardware. Jobs of release 0.1.0 name only the kind of device."""
    result = min(points, key=lambda point: point.ranks).results[0]
    return f"{Path(result['model']).name} on {result.get('hardware', result['device'])}"


def draw(points: list[Point], folder: Path) -> None:
    """strong.svg, weak.pdf and so on, with a column for each kind of link. Bars span the repeats."""
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "shoal"})
    for mode in dict.fromkeys(point.mode for point in points):
        own = [point for point in points if point.mode == mode and baseline_of(point, points)]
        links = list(dict.fromkeys(point.link for point in own if point.ranks > 1)) or [OWN_LINKS]
        figure = Figure(figsize=(1.5 + 3 * len(links), 5), layout="constrained")
        grid = figure.subplots(2, len(links), sharey="row", squeeze=False)
        for column, link in enumerate(links):
            shown = [point for point in own if point.link == link]
            if shown and (baseline := baseline_of(shown[0], points)):
                for row in range(2):
                    draw_panel(grid[row, column], shown, baseline, as_efficiency=row == 1)
                grid[0, column].legend(fontsize="small")
            grid[0, column].set_title(f"{link} links")
            grid[1, column].set_xlabel("ranks")
        grid[0, 0].set_ylabel("speed-up")
        grid[1, 0].set_ylabel("efficiency")
        figure.suptitle(
            f"{mode.capitalize()} scaling, against the smallest layout that fits\n{subject_of(points)}",
            parse_math=False,
            wrap=True,
        )
        figure.savefig(folder / f"{mode}.svg", metadata={"Date": None})
        figure.savefig(folder / f"{mode}.pdf")
