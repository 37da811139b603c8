"""What a sweep's jobs add up to: speed-ups, and the planner's errors."""

import csv
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

FORMAT_VERSION = 1
OWN_LINKS = "own"  # whatever joins the ranks, unshaped
TOLERANCE = 0.25  # of a prediction


@dataclass
class Point:
    """A layout under a load."""

    link: str
    mode: str
    tp: int
    pp: int
    dp: int
    batch: int
    predictions: list[dict[str, float]] = field(default_factory=list)  # of `shoal plan`, one for each repeat
    results: list[dict[str, Any]] = field(default_factory=list)  # of `shoal bench`, likewise

    @property
    def ranks(self) -> int:
        return self.tp * self.pp * self.dp

    def layout(self) -> str:
        counts = {"tp": self.tp, "pp": self.pp, "dp": self.dp}
        return " ".join(f"{name} {count}" for name, count in counts.items() if count > 1) or "one rank"

    def name(self) -> str:
        return f"{self.mode}-{self.link}-tp{self.tp}-pp{self.pp}-dp{self.dp}"

    def flags(self) -> list[object]:
        per_replica = -(-self.batch // self.dp)
        return ["--tp", self.tp, "--pp", self.pp, "--dp", self.dp, "--max-num-seqs", per_replica]

    def is_oversubscribed(self) -> bool:
        return any(result["oversubscribed"] for result in self.results)

    def cases(self) -> list[dict[str, Any]]:
        return [result["cases"][0] for result in self.results]

    def rates(self) -> list[float]:
        """Generated tokens over the whole time, prompts included."""
        return [case["generated_tokens_per_second"] for case in self.cases()]

    def predicted(self, name: str) -> float:
        return median(prediction[name] for prediction in self.predictions)

    def predicted_rate(self) -> float:
        if self.batch > 1:
            return self.predicted("full_load_tokens_per_second")
        tokens: int = self.cases()[0]["output_len"]
        return tokens / (
            self.predicted("first_token_seconds") + (tokens - 1) / self.predicted("decode_tokens_per_second")
        )

    def errors(self) -> dict[str, float]:
        """Each prediction over its measurement, less one."""
        pairs = {"rate": (self.predicted_rate(), self.rates())}
        if self.batch == 1:
            pairs["first_token"] = (
                self.predicted("first_token_seconds"),
                [case["first_token_seconds"]["p50"] for case in self.cases()],
            )
            if self.cases()[0]["output_len"] > 1:
                pairs["decode"] = (
                    self.predicted("decode_tokens_per_second"),
                    [case["decode_tokens_per_second"] for case in self.cases()],
                )
        return {name: predicted / median(measured) - 1 for name, (predicted, measured) in pairs.items()}


def baseline_of(point: Point, points: list[Point]) -> Point | None:
    """The fastest layout on the fewest ranks that the model fits."""
    peers = [
        it
        for it in points
        if it.mode == point.mode and (it.link == point.link or it.ranks == 1) and not it.is_oversubscribed()
    ]
    return min(peers, key=lambda it: (it.ranks, -median(it.rates())), default=None)


def speed_ups(point: Point, baseline: Point) -> list[float]:
    """The least, the median and the most of its repeats, over the baseline's median."""
    return [pick(point.rates()) / median(baseline.rates()) for pick in (min, median, max)]


def row_of(point: Point, points: list[Point]) -> dict[str, object]:
    row: dict[str, object] = {
        name: getattr(point, name) for name in ("mode", "link", "ranks", "tp", "pp", "dp", "batch")
    }
    row |= {"oversubscribed": int(point.is_oversubscribed()), "tokens_per_second": median(point.rates())}
    row |= dict.fromkeys(
        [
            "speed_up_min",
            "speed_up",
            "speed_up_max",
            "efficiency",
            "rate_error",
            "first_token_error",
            "decode_error",
        ]
    )
    baseline = baseline_of(point, points)
    if baseline and not point.is_oversubscribed():
        least, usual, most = speed_ups(point, baseline)
        row |= {
            "speed_up_min": least,
            "speed_up": usual,
            "speed_up_max": most,
            "efficiency": usual * baseline.ranks / point.ranks,
        }
        row |= {f"{name}_error": error for name, error in point.errors().items()}
    return row


def judge_planner(points: list[Point]) -> list[str]:
    fair = [point for point in points if not point.is_oversubscribed()]
    errors = [abs(error) for point in fair for error in point.errors().values()]
    if not errors:
        return ["Every point is oversubscribed, so nothing can be claimed."]
    within = f"{sum(error <= TOLERANCE for error in errors)} of {len(errors)}"
    lines = [f"{within} predictions are within {TOLERANCE:.0%}; the worst is off by {max(errors):.0%}."]
    for mode, link, ranks in dict.fromkeys((it.mode, it.link, it.ranks) for it in fair):
        rivals = [it for it in fair if (it.mode, it.link, it.ranks) == (mode, link, ranks)]
        if len(rivals) > 1:
            chosen, best = (
                max(rivals, key=Point.predicted_rate),
                max(rivals, key=lambda it: median(it.rates())),
            )
            share = median(chosen.rates()) / median(best.rates())
            verdict = "the fastest" if chosen is best else f"{share:.0%} as fast as {best.layout()}"
            case = f"{mode}, {link} links, {ranks} ranks"
            lines.append(f"{case}: the planner takes {chosen.layout()}, which is {verdict}.")
    return lines


def write_tables(points: list[Point], folder: Path) -> str:
    """Writes scaling.csv and scaling.md, and returns the latter."""
    points = sorted(points, key=lambda it: it.mode)
    rows: list[dict[str, Any]] = [row_of(point, points) for point in points]
    with (folder / "scaling.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, ["format_version", *rows[0]])
        writer.writeheader()
        writer.writerows({"format_version": FORMAT_VERSION} | row for row in rows)
    lines = [
        "| Scaling | Links | Layout | Tokens/s | Speed-up (range) | Efficiency "
        "| Planner's error: rate | first token | decode |",
        "|---" * 9 + "|",
    ]
    for point, row in zip(points, rows, strict=True):
        claims = ["oversubscribed", ""]
        if row["speed_up"] is not None:
            claims = [
                "{speed_up:.2f} ({speed_up_min:.2f} to {speed_up_max:.2f})".format(**row),
                f"{row['efficiency']:.0%}",
            ]
        errors = [
            "" if error is None else f"{error:+.0%}" for name, error in row.items() if name.endswith("_error")
        ]
        cells = [point.mode, point.link, point.layout(), f"{row['tokens_per_second']:.4g}", *claims, *errors]
        lines.append(f"| {' | '.join(cells)} |")
    text = "\n".join([*lines, "", *judge_planner(points)])
    (folder / "scaling.md").write_text(text + "\n")
    return text
