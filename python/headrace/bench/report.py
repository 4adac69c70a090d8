"""Results, as text and in the JSON form of `headrace bench`."""

import statistics
from dataclasses import dataclass, field

from .._native import __version__

USUAL_RUNS = 5


class Skipped(Exception):
    """The figure cannot be measured here."""


@dataclass(frozen=True)
class Figure:
    name: str
    about: str
    required: float | None = None
    aim: float | None = None
    lower_is_better: bool = False

    def is_selected_by(self, name: str) -> bool:
        return name in ("all", self.name, self.name.partition(".")[0])

    def reaches(self, value: float, target: float) -> bool:
        return value <= target if self.lower_is_better else value >= target


@dataclass
class Series:
    unit: str
    values: list[float] = field(default_factory=list)
    seconds: float = 0
    cpu_seconds: float = 0

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    def over(self, other: "Series") -> "Series":
        """A ratio is taken round by round."""
        return Series("x", [a / b for a, b in zip(self.values, other.values, strict=True)])

    def as_json(self) -> dict[str, object]:
        least, most = min(self.values), max(self.values)
        return {
            "unit": self.unit,
            "median": self.median,
            "least": least,
            "most": most,
            "spread": (most - least) / self.median if self.median else 0,
            "runs": len(self.values),
            "values": self.values,
            **({"cpu_cores": self.cpu_seconds / self.seconds} if self.seconds else {}),
        }

    def text(self) -> str:
        cores = f", {self.cpu_seconds / self.seconds:.1f} cores" if self.seconds else ""
        return (
            f"{self.median:9.4g} {self.unit:10} ({min(self.values):.4g} to "
            f"{max(self.values):.4g}, {len(self.values)} runs{cores})"
        )


@dataclass
class Result:
    figure: Figure
    outcome: str = "measured"
    reason: str = ""
    value: Series = field(default_factory=lambda: Series("x"))
    series: dict[str, Series] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    sweeps: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)

    def ratio(self, above: str, below: str) -> Series:
        self.series[name := f"{above} over {below}"] = self.series[above].over(self.series[below])
        return self.series[name]

    def headline(self, caveat: str | None) -> str:
        figure, start = self.figure, f"{self.figure.name:18}"
        if self.outcome != "measured":
            return f"{start}{'FAILED' if self.outcome == 'failed' else 'skipped'}: {self.reason}"
        value = self.value.median
        if figure.required is None or figure.aim is None:
            return f"{start}{value:<10.4g} no target"
        verdict = "met" if figure.reaches(value, figure.required) else "MISSED"
        verdict = "aim met" if figure.reaches(value, figure.aim) else verdict
        return (
            f"{start}{value:<10.4g} required {'<=' if figure.lower_is_better else '>='} "
            f"{figure.required:<5g} aim {figure.aim:<6g} {'not comparable' if caveat else verdict}"
        )

    def text(self, caveat: str | None) -> str:
        lines = [self.headline(caveat), f"  {self.figure.about}"]
        for name, series in self.series.items():
            if series.values:
                lines.append(f"{'*' if series is self.value else ' '} {name:52} {series.text()}")
        lines += (f"  {key}: {note}" for key, note in self.notes.items())
        for title, rows in self.sweeps.items():
            lines.append(f"  {title}")
            for label, cells in rows.items():
                shown = ", ".join(f"{value:.4g} {unit}" for unit, value in cells.items())
                lines.append(f"    {label:50} {shown}")
        return "\n".join(lines)

    def as_json(self, caveat: str | None) -> dict[str, object]:
        figure = self.figure
        fields: dict[str, object] = {
            "outcome": self.outcome,
            "about": figure.about,
            "required": figure.required,
            "aim": figure.aim,
            "lower_is_better": figure.lower_is_better,
            "series": {name: each.as_json() for name, each in self.series.items() if each.values},
            "notes": self.notes,
            "sweeps": self.sweeps,
        }
        if self.outcome != "measured":
            return {**fields, "reason": self.reason}
        fields["figure"] = self.value.as_json()
        if not caveat and figure.required is not None:
            fields["met"] = figure.reaches(self.value.median, figure.required)
        return fields


def machine_text(hardware: dict[str, object], caveat: str | None) -> str:
    lines = [
        f"device  {hardware['device']}",
        f"host    {hardware['cpu']}, {hardware['cores']} cores, Linux {hardware['kernel']}",
        f"files   generated, in {hardware['folder']} and in memory",
    ]
    return "\n".join([*lines, f"note    {caveat}"] if caveat else lines)


def as_json(
    hardware: dict[str, object], caveat: str | None, results: list[Result]
) -> dict[str, object]:
    return {
        "version": __version__,
        "figures": {r.figure.name: r.value.median for r in results if r.outcome == "measured"},
        "comparable": not caveat,
        **({"caveat": caveat} if caveat else {}),
        "hardware": hardware,
        "details": {result.figure.name: result.as_json(caveat) for result in results},
    }
