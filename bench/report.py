"""Turns samples into Markdown tables and a chart."""

from html import escape

from bench.plan import Medians, Row, Sample, Target

Results = dict[str, dict[str, list[Sample]]]

COLUMNS = {
    "p50_ms": "p50, ms",
    "p99_ms": "p99, ms",
    "cpu_us": "CPU per request, µs",
    "mb": "Memory, MB",
    "ready_ms": "Ready, ms",
}


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def table(heads: list[str], lines: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(line)} |\n" for line in [heads, ["---"] * len(heads), *lines])


def value_of(target: Target, samples: dict[str, list[Sample]]) -> float | None:
    try:
        return target.value(Medians(samples))
    except LookupError:
        return None


def spread_of(target: Target, samples: dict[str, list[Sample]]) -> str:
    """Returns the range of the results that each round gives by itself."""
    rounds = zip(*samples.values(), strict=True)
    values = [
        target.value(Medians({label: [one] for label, one in zip(samples, each, strict=True)}))
        for each in rounds
    ]
    return f"{number(min(values))}–{number(max(values))}"


def verdicts(rows: list[Row], results: Results) -> str:
    lines = []
    for row in rows:
        for index, target in enumerate(row.targets):
            sign, bound = ("≥", target.at_least) if target.at_least else ("≤", target.at_most)
            goal = f"{sign} {bound:g}{target.unit}" if bound else ""
            if (value := value_of(target, results.get(row.name, {}))) is None:
                outcome = ["not run", "", ""]
            else:
                verdict = "**missed**" if not target.met(value) else "met" if bound else ""
                outcome = [
                    number(value) + target.unit,
                    spread_of(target, results[row.name]),
                    verdict,
                ]
            lines.append(["" if index else row.title, target.what, goal, *outcome])
    return table(["Workload", "Measure", "Target", "Result", "Rounds", ""], lines)


def details(rows: list[Row], results: Results) -> str:
    lines = []
    for row in rows:
        samples = results.get(row.name, {})
        medians = Medians(samples)
        for index, run in enumerate(row.runs):
            line = ["" if index else f"`{row.name}`", run.label]
            if run.label not in samples:
                lines.append([*line, "not run", *[""] * len(COLUMNS)])
                continue
            middle, spread = medians[run.label], ""
            if rates := [sample["rate"] for sample in samples[run.label] if "rate" in sample]:
                spread = f"{number(middle['rate'])} ({number(min(rates))}–{number(max(rates))})"
            lines.append(
                [*line, spread, *(number(middle[c]) if c in middle else "" for c in COLUMNS)]
            )
    return table(["Row", "Server and config", "Requests a second", *COLUMNS.values()], lines)


def chart(rows: list[Row], results: Results) -> str:
    """Draws a bar for each rate against Triton, with a tick at its target."""
    bars = [
        (row.title.replace("`", "") + target.what.removeprefix(prefix), value, target)
        for row in rows
        for target in row.targets
        if target.what.startswith(prefix := "rate against Triton")
        and (value := value_of(target, results.get(row.name, {})))
    ]
    left, height = 330, 22 * len(bars) + 44
    scale = 400 / max([value for _, value, _ in bars] + [2])
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 790 {height}" '
        'font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="#fff"/>',
        '<text x="10" y="20" font-weight="bold">Requests a second, as a multiple of Triton\'s best '
        "config (dashed). A tick is the target, and orange a miss.</text>",
    ]
    for index, (title, value, target) in enumerate(bars):
        y, colour = 34 + 22 * index, "#4a90c2" if target.met(value) else "#e8903a"
        end = left + scale * max(value, target.at_least or 1)
        parts += [
            f'<text x="{left - 8}" y="{y + 12}" text-anchor="end">{escape(title)}</text>',
            f'<rect x="{left}" y="{y}" width="{scale * value:.0f}" height="16" fill="{colour}"/>',
            f'<text x="{end + 6:.0f}" y="{y + 12}">{number(value)}×</text>',
        ]
        if target.at_least:
            tick = f"M{left + scale * target.at_least:.0f} {y - 1}v18"
            parts.append(f'<path d="{tick}" stroke="#000" stroke-width="2"/>')
    line = f"M{left + scale:.0f} 30V{height - 8}"
    return "\n".join([*parts, f'<path d="{line}" stroke="#000" stroke-dasharray="3"/></svg>\n'])
