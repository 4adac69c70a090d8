"""Results, as text and in the JSON form of `headrace bench`."""

import contextlib
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field

from .._native import __version__

USUAL_RUNS = 5
OURS = "Headrace"


class Skipped(Exception):
    """The figure cannot be measured here."""


@contextlib.contextmanager
def blaming(side: str) -> Iterator[None]:
    """Names the side whose results fail a check."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{side}: {error}") from None


def size_text(size: int) -> str:
    for unit, shift in (("MiB", 20), ("KiB", 10)):
        if not size % (1 << shift):
            return f"{size >> shift} {unit}"
    return f"{size} B"


@dataclass(frozen=True)
class Figure:
    name: str
    function: str  # MODULE.NAME in this package, which is imported only to run it
    about: str
    lower_is_better: bool = False


@dataclass
class Series:
    unit: str
    values: list[float] = field(default_factory=list)
    seconds: float = 0
    cpu_seconds: float = 0

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    @property
    def is_rate(self) -> bool:
        return self.unit.endswith("/s")

    def add(self, value: float, seconds: float, cpu_seconds: float) -> None:
        self.values.append(value)
        self.seconds += seconds
        self.cpu_seconds += cpu_seconds

    def brief(self) -> str:
        return f"{self.median:.5g} {self.unit} on {self.cpu_seconds / self.seconds:.1f} cores"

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


@dataclass(frozen=True)
class Case:
    """One point of the sweep, with each side's microseconds a call."""

    row_bytes: int
    batch: int
    skew: str
    writable: bool
    ours: Series
    peer: Series

    @property
    def speed_up(self) -> float:
        return self.peer.over(self.ours).median

    def __str__(self) -> str:
        mode = "writable" if self.writable else "read-only"
        return f"{self.batch} {self.skew} ids, {size_text(self.row_bytes)}, {mode}"

    def as_json(self) -> dict[str, object]:
        sides = {"ours": self.ours.as_json(), "peer": self.peer.as_json()}
        return {**vars(self), **sides, "speed_up": self.speed_up}


@dataclass
class Result:
    figure: Figure
    outcome: str = "measured"
    reason: str = ""
    value: Series = field(default_factory=lambda: Series("x"))
    series: dict[str, Series] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    sweeps: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)
    cases: list[Case] = field(default_factory=list)

    def ratio(self, above: str, below: str) -> Series:
        self.series[name := f"{above} over {below}"] = self.series[above].over(self.series[below])
        return self.series[name]

    def conclude(self, ours: str, *peers: str) -> float:
        """Makes the figure of one series and the fastest of its peers, and returns it."""
        series = self.series
        is_rate = series[ours].is_rate
        peer = (max if is_rate else min)(peers, key=lambda name: series[name].median)
        ours_above = is_rate != self.figure.lower_is_better
        self.value = self.ratio(ours, peer) if ours_above else self.ratio(peer, ours)
        self.notes["sides"] = "; ".join(f"{name} {series[name].brief()}" for name in (ours, peer))
        return self.value.median

    def headline(self) -> str:
        start = f"{self.figure.name:22}"
        if self.outcome != "measured":
            return f"{start}{'FAILED' if self.outcome == 'failed' else 'skipped'}: {self.reason}"
        return f"{start}{self.value.median:<9.4g} {self.notes['sides']}"

    def text(self) -> str:
        lines = [self.headline(), f"  {self.figure.about}"]
        for name, series in self.series.items():
            if series.values:
                lines.append(f"{'*' if series is self.value else ' '} {name:52} {series.text()}")
        lines += (f"  {key}: {note}" for key, note in self.notes.items() if key != "sides")
        for title, rows in self.sweeps.items():
            lines.append(f"  {title}")
            for label, cells in rows.items():
                shown = ", ".join(f"{value:.4g} {unit}" for unit, value in cells.items())
                lines.append(f"    {label:50} {shown}")
        return "\n".join(lines)

    def as_json(self) -> dict[str, object]:
        figure = self.figure
        fields: dict[str, object] = {
            "outcome": self.outcome,
            "about": figure.about,
            "lower_is_better": figure.lower_is_better,
            "series": {name: each.as_json() for name, each in self.series.items() if each.values},
            "notes": self.notes,
            "sweeps": self.sweeps,
            **({"cases": [case.as_json() for case in self.cases]} if self.cases else {}),
        }
        if self.outcome != "measured":
            return {**fields, "reason": self.reason}
        return {**fields, "figure": self.value.as_json()}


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
        "details": {result.figure.name: result.as_json() for result in results},
    }
