"""Prints and draws each engine's decode rate against the batch size."""

from pathlib import Path
from statistics import median

import matplotlib
from matplotlib.figure import Figure
from measuring import ratios
from scaling_plots import COLORS, MARKERS

# Tokens/s by batch size in rising order, engine and round.
Rates = dict[int, dict[str, list[float]]]


def print_table(rates: Rates, columns: list[str], rivals: list[str]) -> None:
    """Medians of the columns' rates, and of Shoal's ratios to the rivals."""
    rows = [["batch", *columns, *(f"over {name}" for name in rivals)]]
    for size, own in rates.items():
        figures = [own[name] for name in columns] + [ratios(own["Shoal"], own[name]) for name in rivals]
        rows.append([str(size), *(f"{median(values):.3g}" for values in figures)])
    for row in rows:
        print("".join(cell.rjust(len(head) + 2) for cell, head in zip(row, rows[0], strict=True)))


def print_dips(rates: Rates, engine: str) -> None:
    medians = {size: median(own[engine]) for size, own in rates.items()}
    dips = []
    for size, rate in medians.items():
        best = max((other for other in medians if other <= size), key=medians.__getitem__)
        if rate < medians[best]:
            dips.append(f"{size} ({1 - rate / medians[best]:.1%} below {best})")
    print(f"  {engine}, batches with a lower rate than a smaller one: {', '.join(dips) or 'none'}")


def draw(rates: Rates, engines: list[str], title: str, file: Path) -> None:
    """Bars span the rounds."""
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "shoal"})
    figure = Figure(figsize=(6.5, 4), layout="constrained")
    axes = figure.subplots()
    sizes = list(rates)
    for engine, marker, color in zip(engines, MARKERS, COLORS, strict=False):
        rounds = [rates[size][engine] for size in sizes]
        usual = [median(values) for values in rounds]
        bars = [[abs(end(values) - median(values)) for values in rounds] for end in (min, max)]
        axes.errorbar(sizes, usual, bars, capsize=3, linewidth=1, marker=marker, color=color, label=engine)
    axes.set_xscale("log", base=2)
    axes.set_xticks(sizes, [str(size) for size in sizes])
    axes.minorticks_off()
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.25)
    axes.set_xlabel("batch size")
    axes.set_ylabel("tokens/s of all sequences")
    axes.set_title(title, fontsize="medium")
    axes.legend(fontsize="small")
    figure.savefig(file, format="svg", metadata={"Date": None})
