#!/usr/bin/env python3
"""headrace-report page|list|chart=NAME FILE... draws benchmark results on standard output.

`headrace report` runs it, and owns the options and the output file. It is installed beside that
command as a single file, so it imports nothing of Headrace's. Results are read and checked, laid
out as charts by the rules of bench/README.md, drawn as SVG by matplotlib, and set on a page.
"""

from __future__ import annotations

import codecs
import io
import json
import logging
import os
import re
import signal
import sys
import textwrap
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure as Canvas

Json = dict[str, Any]


class ReportError(Exception):
    """A fault of the input or the installation, in words for the user."""


# Reading results

MAX_FILE_BYTES = 8 << 20
MAX_NAME_BYTES = 255
MAX_NUMBER = 1e30
MAX_FIGURES, MAX_ROWS, MAX_FIELDS, MAX_CASES = 512, 128, 32, 1024
# Control characters steer terminals, and XML forbids most of them.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")

# Takes a value and its place in the file. Returns the value without null and unknown members.
Check = Callable[[Any, str], Any]


def require(holds: object, where: str, fault: str) -> None:
    if not holds:
        raise ReportError(f"{where}: {fault}")


def fits(name: str) -> bool:
    return len(name.encode(errors="replace")) <= MAX_NAME_BYTES


def such_that(test: Callable[[Any], object], fault: str, first: Check | None = None) -> Check:
    def check(value: object, where: str) -> object:
        value = first(value, where) if first else value
        require(test(value), where, fault)
        return value

    return check


def record(**members: Check) -> Check:
    return lambda value, where: {
        key: members[key](inner, f"{where}/{key}")
        for key, inner in OBJECT(value, where).items()
        if key in members and inner is not None
    }


def named(limit: int, member: Check) -> Check:
    def check(value: Json, where: str) -> Json:
        require(len(OBJECT(value, where)) <= limit, where, f"it has more than {limit} members")
        require(all(map(fits, value)), where, f"a name is over {MAX_NAME_BYTES} bytes")
        return {k: member(v, f"{where}/{k:.64}") for k, v in value.items() if v is not None}

    return check


def check_cases(value: list[Any], where: str) -> list[Json]:
    require(isinstance(value, list), where, "it must be an array")
    require(len(value) <= MAX_CASES, where, f"it has more than {MAX_CASES} members")
    cases = [record(**CASE)(case, f"{where}/{index}") for index, case in enumerate(value)]
    for index, case in enumerate(cases):
        for key in CASE:
            require(key in case, f"{where}/{index}/{key}", "it is missing")
    require(len({case["skew"] for case in cases}) <= 4, where, "it has more than 4 skews")
    return cases


OBJECT = such_that(lambda value: isinstance(value, dict), "it must be an object")
TEXT = such_that(lambda value: isinstance(value, str), "it must be a string")
TRUTH = such_that(lambda value: isinstance(value, bool), "it must be true or false")
REAL = such_that(lambda value: isinstance(value, float), "it must be a number")
NUMBER = such_that(lambda value: abs(value) <= MAX_NUMBER, "it is too large to chart", REAL)
POSITIVE = such_that(lambda value: value >= 1 / MAX_NUMBER, "it must be above zero", NUMBER)
LABEL = such_that(fits, "it is too long", TEXT)
SERIES = record(unit=LABEL, median=NUMBER, least=NUMBER, most=NUMBER, runs=NUMBER)
SWEEP = such_that(
    lambda rows: len(set().union(*rows.values())) <= MAX_FIELDS,
    f"it has more than {MAX_FIELDS} columns",
    named(MAX_ROWS, named(MAX_FIELDS, NUMBER)),
)
CASE = {
    "row_bytes": POSITIVE,
    "batch": POSITIVE,
    "skew": LABEL,
    "writable": TRUTH,
    "speed_up": POSITIVE,
}
DETAILS = record(
    outcome=such_that(
        lambda word: word in ("measured", "skipped", "failed"),
        "it must be measured, skipped or failed",
    ),
    about=TEXT,
    reason=TEXT,
    lower_is_better=TRUTH,
    figure=SERIES,
    series=named(MAX_ROWS, SERIES),
    notes=named(MAX_FIELDS, TEXT),
    sweeps=named(MAX_FIELDS, SWEEP),
    cases=check_cases,
)
RESULTS = record(
    figures=named(MAX_FIGURES, NUMBER),
    details=named(MAX_FIGURES, DETAILS),
    hardware=record(device=TEXT, cpu=TEXT, kernel=TEXT, cores=NUMBER, memory_bytes=NUMBER),
    comparable=TRUTH,
    caveat=TEXT,
    version=TEXT,
)


def without_duplicates(pairs: list[tuple[str, Any]]) -> Json:
    for key, count in Counter(key for key, _ in pairs).items():
        require(count == 1, f"'{key:.64}'", "it is a duplicate member")
    return dict(pairs)


def parse(data: bytes) -> Json:
    if len(data) > MAX_FILE_BYTES:
        raise ReportError(f"it is over {MAX_FILE_BYTES >> 20} MiB, too large for results")
    if not data:
        raise ReportError("it is empty")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ReportError("it is UTF-16; save it as UTF-8")
    try:
        text = data.decode("utf-8-sig")
        # NaN and Infinity are not JSON. As strings, they fail the check of their member.
        value = json.loads(
            text, parse_int=float, parse_constant=str, object_pairs_hook=without_duplicates
        )
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ReportError(f"line {line} is not UTF-8") from None
    except json.JSONDecodeError as error:
        fault = f"line {error.lineno} is not the JSON of 'headrace bench --json': {error.msg}"
        raise ReportError(fault) from None
    except RecursionError:
        raise ReportError("its depth of nesting is too great for results") from None
    results: Json = RESULTS(value, "") if isinstance(value, dict) else {}
    if not results.get("figures") and not results.get("details"):
        raise ReportError("it has no figures; 'headrace bench --json' writes them")
    return results


@dataclass
class Figure:
    name: str
    value: float | None
    file: Json
    outcome: str = "measured"
    about: str = ""
    reason: str = ""
    lower_is_better: bool = False
    figure: Json = field(default_factory=dict)
    series: dict[str, Json] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    sweeps: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)
    cases: list[Json] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.value is None and self.outcome == "measured":
            self.outcome = "failed"

    @property
    def caveat(self) -> str:
        """What the compiler said depends on neither the device nor the scale."""
        default = "" if self.file.get("comparable", True) else "not comparable"
        return "" if "compiler" in self.notes else self.file.get("caveat") or default


def read(names: list[str]) -> list[Figure]:
    figures: list[Figure] = []
    for name in names:
        shown = "standard input" if name == "-" else name
        try:
            with open(0 if name == "-" else name, "rb", closefd=name != "-") as stream:
                file = parse(stream.read(MAX_FILE_BYTES + 1))
        except OSError as error:
            raise ReportError(f"cannot read {shown}: {error.strerror}") from None
        except ReportError as error:
            raise ReportError(f"{shown}: {error}") from None
        values, details = file.get("figures", {}), file.get("details", {})
        figures += (
            Figure(key, values.get(key), file, **details.get(key, {})) for key in details | values
        )
        require(len(figures) <= MAX_FIGURES, shown, f"a report holds at most {MAX_FIGURES} figures")
    return figures


# What names say about their numbers

SIZES = ("B", "KiB", "MiB", "GiB", "TiB")
UNIT = re.compile(r"(?:^| )((?:[kMG] )?[^ ]+/s|[nuµm]?s|%|x|cores|registers|(?:[KMGT]i)?B)\Z")
NUMBER_IN_NAME = re.compile(r"(?<![0-9A-Za-z.])([0-9]{1,20}(?:\.[0-9]+)?)(?: ?([KMGT]iB|B)\b)?")


class Position(NamedTuple):
    """Where a row such as "simulated, 4 SMs" lies on a line chart."""

    setting: str
    axis: str
    tick: str
    x: float


def trim(text: str) -> str:
    return text.strip(" ,")


def split_unit(text: str) -> tuple[str, str]:
    found = UNIT.search(text)
    return (trim(text[: found.start()]), found[1]) if found else (trim(text), "")


def before_word(text: str, word: str) -> str | None:
    """Returns NAME if the text is "NAME word", with or without a unit after it."""
    name, space, last = split_unit(text)[0].rpartition(" ")
    return trim(name) if space and last == word else None


def position(row: str) -> Position | None:
    setting, _, last = row.rpartition(",")
    numbers = list(NUMBER_IN_NAME.finditer(last))
    if len(numbers) != 1:
        return None
    (found,) = numbers
    axis = trim(trim(last[: found.start()]) + last[found.end() :]) or ("size" if found[2] else "")
    x = float(found[1]) * 1024 ** SIZES.index(found[2] or "B")
    return Position(trim(setting), axis, found[0], x)


def unit_text(unit: str) -> str:
    return {"us": "µs", "x": "\N{MULTIPLICATION SIGN}"}.get(unit, unit)


def number_text(value: float | None) -> str:
    if value is None:
        return "\N{EN DASH}"
    return format(value, ".0f" if 100 <= abs(value) < 1e9 else ".4g" if 1 < value < 1.1 else ".3g")


def size_text(size: float) -> str:
    power = max(power for power in range(len(SIZES)) if not power or not size % 1024**power)
    return f"{size / 1024**power:g} {SIZES[power]}"


def slug(text: str) -> str:
    return "-".join(re.findall(r"[0-9A-Za-z._]+", text)).lower()


def joined(separator: str, *parts: str) -> str:
    return separator.join(filter(None, parts))


# Laying figures out as charts

MIN_POINTS, MAX_CURVES = 3, 8


@dataclass
class Chart:
    """Numbers of one unit. A cell has a "median", and may have a "least" and a "most"."""

    figure: Figure
    subject: str
    unit: str
    rows: dict[str, dict[str, Json]] = field(default_factory=dict)
    kind: str = "bars"  # or lines; or timeline or cases, which are drawn from the figure itself
    positions: list[Position] = field(default_factory=list)  # of the rows of lines

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows.values() for column in row))

    def title(self, spell: Callable[[str], str] = unit_text) -> str:
        measure, columns = self.unit, self.columns
        quantity = "time" if measure in ("ms", "us", "s") else "rate" if "/s" in measure else ""
        if measure == "x":
            measure = "speed-up" if columns[:1] == ["speed-up"] else "ratio"
        elif not measure and len(columns) == 1:
            measure = columns[0]
        return joined(", ", self.subject or quantity, spell(measure))


def split_by_axis(whole: Chart) -> Iterator[Chart]:
    """Rows that lie along an axis make a line chart for each setting, and the rest make bars."""
    axes: dict[tuple[str, str], dict[str, Position]] = {}
    for row in whole.rows:
        if at := position(row):
            axes.setdefault((at.setting, at.axis.removesuffix("s")), {})[row] = at
    rest = dict(whole.rows)
    for (setting, _), members in axes.items():
        rows, subject = {row: rest[row] for row in members}, joined(", ", whole.subject, setting)
        lines = Chart(whole.figure, subject, whole.unit, rows, "lines", list(members.values()))
        xs = [at.x for at in lines.positions]
        curves, points = len(lines.columns), sum(map(len, rows.values()))
        if (
            len(xs) >= MIN_POINTS
            and xs == sorted(set(xs))
            and curves <= min(MAX_CURVES, points - 1)
        ):
            rest = {row: cells for row, cells in rest.items() if row not in members}
            yield lines
    if rest:
        yield replace(whole, rows=rest)


def series_charts(figure: Figure) -> Iterator[Chart]:
    """A series called "SETTING: NAME" goes in row SETTING and column NAME."""
    charts: dict[str, Chart] = {}
    for name, series in figure.series.items():
        row, column = name.split(": ", 1) if ": " in name else ("", name)
        if "median" in series:
            unit = series.get("unit", "")
            chart = charts.setdefault(unit, Chart(figure, "", unit))
            chart.rows.setdefault(trim(row), {})[column] = series
    yield from charts.values()


def column_units(figure: Figure, keys: list[str], common: str) -> list[str]:
    units: list[str] = []
    for key in keys:
        ratio = "x" if "speed-up" in key or " / " in key else ""
        implied = ratio or ("hit rate" if "hit rate" in key else "")
        inherited = units[-1] if units and key == "ideal" else common
        units.append(split_unit(key)[1] or implied or inherited)
    if any(split_unit(key)[1] for key in keys):
        return units
    rates = [each["unit"] for each in figure.series.values() if "/s" in each.get("unit", "")]
    return [unit or next(iter(rates), "") for unit in units]


def sweep_charts(figure: Figure, title: str) -> Iterator[Chart]:
    sweep, (subject, common) = figure.sweeps[title], split_unit(title)
    keys = list(dict.fromkeys(key for cells in sweep.values() for key in cells))
    groups: dict[tuple[str, str], list[str]] = {}
    for key, unit in zip(keys, column_units(figure, keys, common), strict=True):
        repeats_rows = all(
            key in row and (at := position(row)) and at.x == cells.get(key)
            for row, cells in sweep.items()
        )
        if not repeats_rows:
            # Columns of no known unit may have nothing in common, so each has a chart of its own.
            groups.setdefault((unit, "" if unit else key), []).append(key)
    for (unit, _), group in groups.items():
        rows = {
            row: {split_unit(k)[0] or k: {"median": cells[k]} for k in group if k in cells}
            for row, cells in sweep.items()
        }
        yield Chart(figure, subject, unit, {row: cells for row, cells in rows.items() if cells})


def is_timeline(sweep: dict[str, dict[str, float]]) -> bool:
    return bool(sweep) and all(
        cells
        and len(cells) % 2 == 0
        and all(before_word(key, "end" if i % 2 else "start") for i, key in enumerate(cells))
        for cells in sweep.values()
    )


def charts_of(figure: Figure) -> Iterator[Chart]:
    bands = [sweep for sweep in figure.sweeps.values() if is_timeline(sweep)]
    if bands:
        first_column = next(key for cells in bands[0].values() for key in cells)
        yield Chart(figure, "timeline", split_unit(first_column)[1], kind="timeline")
    if figure.cases:
        yield Chart(figure, "cases", "", kind="cases")
    for whole in series_charts(figure):
        yield from split_by_axis(whole)
    for title, sweep in figure.sweeps.items():
        for whole in () if is_timeline(sweep) else sweep_charts(figure, title):
            yield from split_by_axis(whole)


def named_charts(figures: list[Figure]) -> dict[str, Chart]:
    charts, uses = {}, Counter[str]()
    for figure in figures:
        for chart in charts_of(figure):
            name = f"{slug(figure.name)}/{slug(chart.title(str))}"
            uses[name] += 1
            charts[name if uses[name] == 1 else f"{name}/{uses[name]}"] = chart
    return charts


# Captions


class DataPath(NamedTuple):
    medium: str
    text: str
    simulated: bool


def paths_of(figure: Figure) -> list[DataPath]:
    paths = []
    for key, text in figure.notes.items():
        is_settings = key == "simulated drive" and "=" in text
        simulated = is_settings or "simulated drive" in text
        medium = "" if key == "path" else before_word(key, "path")
        if medium is not None:
            paths.append(DataPath(medium, text, simulated))
        elif is_settings or text.startswith("simulated drive"):
            paths.append(DataPath(key, text, simulated))
        elif "path: " in text:
            paths.append(DataPath(key, text.partition("path: ")[2], simulated))
    return paths


def paths_under(chart: Chart) -> list[DataPath]:
    """In doubt, a chart shows a path."""
    figure, paths = chart.figure, paths_of(chart.figure)
    own = [path for path in paths if path.medium and chart.subject.startswith(path.medium)]
    for path in paths:
        if path.simulated and "simulated" in chart.subject:
            return [path for path in paths if path.simulated]
        if path in own:
            return own
    # Where a figure names its simulated parts, the others are not simulated.
    here = any("simulated" in name for name in (chart.subject, *chart.rows, *chart.columns))
    if here or not any("simulated" in name for name in (*figure.series, *figure.sweeps)):
        return paths
    return [path for path in paths if not (path.simulated and path.medium)]


def marks(figure: Figure, paths: list[DataPath]) -> list[str]:
    simulated = [path.simulated for path in paths]
    held = {
        "unfinished": figure.outcome != "measured",
        "not comparable": figure.caveat,
        "simulated" if all(simulated) else "partly simulated": any(simulated),
        "from the compiler" if "compiler" in figure.notes else "generated data": True,
    }
    return [mark for mark, holds in held.items() if holds]


def hardware_text(file: Json) -> str:
    hardware = file.get("hardware", {})
    cores, memory = hardware.get("cores", 0), hardware.get("memory_bytes", 0)
    return joined(
        ", ",
        joined("; ", hardware.get("device") or "not recorded", hardware.get("cpu", "")),
        f"{cores:g} cores" if cores > 0 else "",
        f"{memory / (1 << 30):.0f} GiB" if memory > 0 else "",
    )


# Drawing. Lengths are in points. matplotlib is imported late, as only drawing needs it.

WIDTH, MARGIN, FONT, LINE = 460, 12, 8.5, 11.5
NAME_WIDTH, TICK_WIDTH, BAR_PITCH, PLOT_HEIGHT = 170, 46, 20, 190
LOGARITHMIC_RANGE = {"x": 8, "y": 100}
FAINT = "#566170"
STYLE = {
    "font.size": FONT,
    "svg.fonttype": "none",
    "text.parse_math": False,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": "#e4e8ee",
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.5,
    "xtick.minor.bottom": False,
    "ytick.minor.left": False,
}


def printable(text: str) -> str:
    return UNPRINTABLE.sub("\ufffd", text)


def wrap(
    text: str, width: float, max_lines: int, size: float = FONT, weight: str = "normal"
) -> list[str]:
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    text = printable(text[:1000]).strip()
    font = FontProperties(size=size, weight=weight)
    length = text_to_path.get_text_width_height_descent(text, font, False)[0]
    if length <= width:
        return [text] if text else []
    # Some lines have wider letters than the whole text has on average.
    letters = max(int(0.92 * len(text) * width / length), 2)
    return textwrap.wrap(text, letters, max_lines=max_lines, placeholder="…")


def label(text: str, width: float = WIDTH / 2, max_lines: int = 1) -> str:
    return "\n".join(wrap(text, width, max_lines))


class Sheet:
    """A picture that grows downward, as paragraphs and plots are added to it."""

    def __init__(self) -> None:
        from matplotlib import figure, transforms

        self.canvas: Canvas = figure.Figure()
        self.height: float = MARGIN
        self._inches_to_top = transforms.Affine2D()  # finish() knows how far that is.
        in_inches = transforms.Affine2D().scale(1 / 72)
        self._from_top = in_inches + self._inches_to_top + self.canvas.dpi_scale_trans
        self._plots: list[tuple[Axes, float, float, float, float]] = []

    def write(
        self, text: str, color: str = FAINT, size: float = FONT, weight: str = "normal"
    ) -> None:
        for line in wrap(text, WIDTH - 2 * MARGIN, 4, size, weight):
            self.height += LINE * size / FONT
            drawn = self.canvas.text(MARGIN, -self.height, line, transform=self._from_top)
            drawn.set(color=color, fontsize=size, fontweight=weight)

    def plots(self, left: float, height: float, count: int = 1) -> list[Axes]:
        """Adds a row of plots, with room below for their ticks and the name of their axis."""
        row = self.canvas.subplots(1, count, sharey=True, squeeze=False)[0]
        pitch, top = (WIDTH - MARGIN - left) / count, self.height + LINE
        for index, axes in enumerate(row):
            self._plots.append((axes, left + index * pitch, top, pitch - MARGIN, height))
        self.height = top + height + 3 * LINE
        return list(row)

    def legend(self, entries: dict[str, Any], columns: int) -> None:
        room = (WIDTH - 2 * MARGIN) / columns - 4 * FONT
        self.canvas.legend(
            entries.values(),
            [label(name, room) for name in entries],
            ncols=columns,
            loc="upper center",
            bbox_to_anchor=(WIDTH / 2, -self.height),
            bbox_transform=self._from_top,
            borderaxespad=0,
            columnspacing=1,
        )
        self.height += -(-len(entries) // columns) * 1.55 * FONT + FONT / 2

    def finish(self) -> Canvas:
        total = self.height + MARGIN
        self.canvas.set_size_inches(WIDTH / 72, total / 72)
        self._inches_to_top.translate(0, total / 72)
        for axes, left, top, width, height in self._plots:
            bottom = total - top - height
            axes.set_position((left / WIDTH, bottom / total, width / WIDTH, height / total))
        return self.canvas


def name_row(axes: Axes, y: float, name: str, width: float) -> None:
    text, across = label(name, width, 2), axes.get_yaxis_transform()
    axes.text(-0.015, y, text, ha="right", va="center", linespacing=1, transform=across)


def head_rows(axes: Axes, y: float, heading: str) -> None:
    text = "".join(wrap(heading, WIDTH - 2 * MARGIN, 1, weight="bold"))
    place = ("figure points", "data")
    box = {"color": "white", "pad": 1}
    axes.annotate(text, (MARGIN, y), xycoords=place, va="center", weight="bold", bbox=box)


def set_rows(axes: Axes, count: int, measure: str) -> None:
    axes.set(ylim=(count - 0.5, -0.5), yticks=[], xlabel=label(measure))
    axes.spines["left"].set_visible(False)
    axes.locator_params("x", nbins=5)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(axis="x")


def draw_bars(sheet: Sheet, chart: Chart) -> None:
    columns, names = chart.columns, list(chart.rows)
    by_row = len(columns) == 1 and all(names)
    count = sum(len(cells) + bool(row and not by_row) for row, cells in chart.rows.items())
    (axes,) = sheet.plots(MARGIN + NAME_WIDTH, count * BAR_PITCH)
    y, ends = 0, [0.0]
    for row, cells in chart.rows.items():
        if row and not by_row:
            head_rows(axes, y, row)
            y += 1
        for column, cell in cells.items():
            value: float = cell["median"]
            least, most = cell.get("least", value), cell.get("most", value)
            axes.barh(y, value, 0.65, color=f"C{columns.index(column)}", gid="mark")
            if least != most:
                axes.plot((least, most), (y, y), color="black", linewidth=0.9)
            end = (max(0, value, most), y)
            axes.annotate(number_text(value), end, (3, 0), textcoords="offset points", va="center")
            name_row(axes, y, row if by_row else column, NAME_WIDTH - 6)
            ends += value, least, most
            y += 1
    axes.set_xlim(min(ends), max(ends) + 0.2 * (max(ends) - min(ends)) or 1)
    measure = columns[0] if by_row else ""
    set_rows(axes, count, joined(", ", measure, unit_text(chart.unit) * (chart.unit != measure)))


def set_scale(axes: Axes, which: str, values: list[float], name: str) -> bool:
    """Names an axis, and makes it logarithmic if its values need that. Returns whether they do."""
    wide = min(values) > 1 / MAX_NUMBER and max(values) >= LOGARITHMIC_RANGE[which] * min(values)
    text = joined(", ", label(name, PLOT_HEIGHT / 2), "logarithmic" * wide)
    axes.set(**{f"{which}scale": "log" if wide else "linear", f"{which}label": text})
    getattr(axes, f"{which}axis").set_major_formatter("{x:g}")
    return wide


def draw_lines(sheet: Sheet, chart: Chart) -> None:
    (axes,) = sheet.plots(MARGIN + TICK_WIDTH, PLOT_HEIGHT)
    curves, heights = {}, []
    for index, column in enumerate(chart.columns):
        placed = zip(chart.positions, chart.rows.values(), strict=True)
        cells = {at.x: row[column] for at, row in placed if column in row}
        medians = [cell["median"] for cell in cells.values()]
        style, color = ("--", FAINT) if column == "ideal" else ("o-", f"C{index}")
        (curves[column],) = axes.plot(list(cells), medians, style, color=color, gid="mark")
        for x, cell in cells.items():
            if "least" in cell and "most" in cell:
                axes.plot((x, x), (cell["least"], cell["most"]), color=color, linewidth=0.9)
        heights += medians
    set_scale(axes, "x", [at.x for at in chart.positions], chart.positions[-1].axis)
    if not set_scale(axes, "y", heights, unit_text(chart.unit)) and min(heights) >= 0:
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    ticks: dict[float, str] = {}
    free_from, to_fraction = -1.0, axes.transScale + axes.transLimits
    axes.autoscale_view()
    for at in chart.positions:  # A tick that would touch the one before it is left out.
        middle = to_fraction.transform((at.x, 1))[0] * (WIDTH - TICK_WIDTH - 3 * MARGIN)
        half = (len(at.tick) + 1) * FONT / 3
        if not ticks or middle - half > free_from:
            ticks[at.x], free_from = at.tick, middle + half
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.grid()
    sheet.legend(curves, 2 if max(map(len, curves)) > 16 else 3)


def draw_timeline(sheet: Sheet, chart: Chart) -> None:
    """Each sweep is a band of lanes. Intervals that overlap take separate tracks of their lane."""
    bands: dict[str, dict[str, list[list[tuple[float, float]]]]] = {}
    for title, sweep in chart.figure.sweeps.items():
        if not is_timeline(sweep):
            continue
        times = [time for cells in sweep.values() for time in cells.values()]
        heading = f"{title}: {number_text(max(times) - min(times))} {unit_text(chart.unit)}"
        lanes = bands[heading] = {}
        for cells in sweep.values():
            keys, times = list(cells), list(cells.values())
            for key, start, end in zip(keys[::2], times[::2], times[1::2], strict=True):
                tracks = lanes.setdefault(before_word(key, "start") or "", [])
                track = next((track for track in tracks if track[-1][1] <= start), [])
                if not track:
                    tracks.append(track)
                track.append((start, end))
    count = sum(1 + sum(map(len, lanes.values())) for lanes in bands.values())
    (axes,) = sheet.plots(MARGIN + TICK_WIDTH + FONT, count * (LINE + 4))
    y = 0
    for heading, lanes in bands.items():
        head_rows(axes, y, heading)
        y += 1
        for index, (lane, tracks) in enumerate(lanes.items()):
            name_row(axes, y, lane, TICK_WIDTH)
            for track in tracks:
                starts, lengths = zip(*((start, end - start) for start, end in track), strict=True)
                axes.barh(y, lengths, left=starts, color=f"C{index}", ec="w", lw=0.4, gid="mark")
                y += 1
    set_rows(axes, count, unit_text(chart.unit))


def draw_cases(sheet: Sheet, chart: Chart) -> None:
    """The sweep of the Python benchmarks: a plot for each skew, and a line for each row size."""
    from matplotlib.ticker import EngFormatter

    cases = chart.figure.cases
    skews = list(dict.fromkeys(case["skew"] for case in cases))
    sizes = sorted({case["row_bytes"] for case in cases})
    sheet.height += LINE
    plots = sheet.plots(MARGIN + TICK_WIDTH, PLOT_HEIGHT, len(skews))
    curves: dict[str, Any] = {}
    lines: dict[tuple[float, bool, str], list[tuple[float, float]]] = {}
    for case in cases:
        key = (case["row_bytes"], case["writable"], case["skew"])
        lines.setdefault(key, []).append((case["batch"], case["speed_up"]))
    for (size, writable, skew), points in sorted(lines.items()):
        style, color = "--" if writable else "o-", f"C{sizes.index(size)}"
        xs, ys = zip(*sorted(points), strict=True)
        (line,) = plots[skews.index(skew)].plot(xs, ys, style, color=color, gid="mark")
        curves.setdefault(size_text(size), line)
    for axes, skew in zip(plots, skews, strict=True):
        axes.axhline(1, color="black", linewidth=0.8)
        axes.set(xscale="log", xlabel="ids in a batch, logarithmic")
        axes.set_title(label(f"{skew} ids", WIDTH / len(skews) / 2), size=FONT)
        axes.set_yscale("log", base=2)
        axes.locator_params("x", numticks=5)
        axes.xaxis.set_major_formatter(EngFormatter())
        axes.yaxis.set_major_formatter("{x:g}")
    plots[0].set_ylabel("speed over host gather, logarithmic")
    sheet.legend(curves, 4)
    sheet.write("Each colour is a row size. Dashed lines are writable tables.")


PLOTS = {"bars": draw_bars, "lines": draw_lines, "timeline": draw_timeline, "cases": draw_cases}


def draw(chart: Chart, alone: bool) -> Canvas:
    sheet, figure, paths = Sheet(), chart.figure, paths_under(chart)
    sheet.write(joined(": ", figure.name, chart.title()), "black", size=11, weight="bold")
    if alone:
        sheet.write(figure.about)
    sheet.write(" · ".join(marks(figure, paths)), "#6b4a00", weight="bold")
    PLOTS[chart.kind](sheet, chart)
    for path in paths or [DataPath("", "not recorded", False)]:
        sheet.write(f"{joined(', ', 'Path', path.medium)}: {path.text}")
    compiler = figure.notes.get("compiler")
    source = f"Compiler: {compiler}" if compiler else f"Hardware: {hardware_text(figure.file)}"
    sheet.write(source)
    sheet.write(figure.caveat)
    return sheet.finish()


def svg(name: str, chart: Chart, alone: bool) -> str:
    try:
        import matplotlib.style
    except ImportError as error:
        fault = f"drawing needs matplotlib, which {sys.executable} cannot import ({error})"
        raise ReportError(f"{fault}; 'pip install matplotlib' provides it") from None
    out = io.StringIO()
    # The user's settings are set aside, and the salt makes ids repeatable and unique in a page.
    with matplotlib.style.context(["default", {**STYLE, "svg.hashsalt": name}]):
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        draw(chart, alone).savefig(out, format="svg", metadata=metadata)
    # The ids of groups would recur in every chart of a page, so they become classes.
    body = re.sub(r'<g id="([^"_]*)[^"]*"', r'<g class="\1"', out.getvalue().partition("<svg")[2])
    return fill('<svg role="img" aria-label="{}"', f"{chart.figure.name}: {chart.title()}") + body


# The page

HEAD = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width,initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Headrace benchmarks</title>
<style>
body { margin: 0 auto; max-width: 1360px; padding: 16px; background: #f4f6f8; color: #1c2430;
  font: 15px/1.45 sans-serif; overflow-wrap: anywhere }
table { border-collapse: collapse; width: 100%; background: #fff; overflow-wrap: normal }
th, td { padding: 4px 10px; text-align: left; border-bottom: 1px solid #e4e8ee }
dl { display: grid; grid-template-columns: fit-content(35%) 1fr; gap: 0 12px; font-size: 13px }
dd { margin: 0 }
dt, figcaption, summary { color: #566170 }
figure { margin: 0 0 14px; max-width: 660px; background: #fff; break-inside: avoid }
details, figcaption { padding: 0 12px 6px; font-size: 12px }
svg { display: block; width: 100%; height: auto }
.charts { columns: 460px }
.scroll { overflow-x: auto }
</style>
</head>
<body>
<h1>Headrace benchmarks</h1>
<p>All data is generated. Bars and points with a range give the median, least and most of several
runs. The name under a chart is for <code>headrace report --chart</code>.</p>"""


def fill(markup: str, *texts: object) -> str:
    """Puts each text, escaped, in place of a {}."""
    return markup.format(*(escape(printable(str(text))) for text in texts))


def definitions(entries: dict[str, str]) -> str:
    return f"<dl>{''.join(fill('<dt>{}</dt><dd>{}</dd>', *item) for item in entries.items())}</dl>"


def table(headings: list[str], rows: list[str]) -> str:
    rows = [fill("<th>{}</th>" * len(headings), *headings), *rows]
    return '<div class="scroll"><table><tr>' + "</tr>\n<tr>".join(rows) + "</tr></table></div>"


def numbers(chart: Chart) -> str:
    columns, rows = chart.columns, []
    for row, cells in chart.rows.items():
        values = (number_text(cells.get(column, {}).get("median")) for column in columns)
        rows.append(fill("<th>{}</th>" + "<td>{}</td>" * len(columns), row, *values))
    return f"<details><summary>Numbers</summary>{table(['', *columns], rows)}</details>"


def value_text(figure: Figure) -> str:
    if figure.outcome != "measured":
        return "FAILED" if figure.outcome == "failed" else "skipped"
    return joined(" ", number_text(figure.value), unit_text(figure.figure.get("unit", "")))


def page(figures: list[Figure], charts: dict[str, Chart]) -> Iterator[str]:
    yield HEAD
    outcomes = Counter(figure.outcome.replace("failed", "FAILED") for figure in figures)
    yield fill("<p><b>{}</b></p>", ", ".join(f"{count} {word}" for word, count in outcomes.items()))
    sources = {}
    for number, file in enumerate({id(each.file): each.file for each in figures}.values(), 1):
        version = f"Headrace {file['version']}" if "version" in file else ""
        caveat = file.get("caveat", "")
        sources[f"Results {number}"] = joined("; ", hardware_text(file), version, caveat)
    yield definitions(sources)
    row = '<td><a href="#figure-{}">{}</a></td><td><b>{}</b></td><td>{}</td><td>{}</td><td>{}</td>'
    rows = []
    for number, figure in enumerate(figures, 1):
        better = "lower" if figure.lower_is_better else "higher"
        marked = ", ".join(marks(figure, paths_of(figure)))
        rows.append(
            fill(row, number, figure.name, value_text(figure), better, figure.about, marked)
        )
    yield table(["Figure", "Measured", "Better", "What it is", "Marks"], rows)
    for number, figure in enumerate(figures, 1):
        yield fill('<section id="figure-{}">\n<h2>{}</h2>', number, figure.name)
        yield fill("<p><b>{}</b> {}</p>", value_text(figure), figure.about)
        if figure.reason:
            yield fill("<p><b>Why it has no value:</b> {}</p>", figure.reason)
        yield definitions(figure.notes) + '<div class="charts">'
        for name, chart in charts.items():
            if chart.figure is figure:
                yield "<figure>" + svg(name, chart, alone=False)
                yield numbers(chart) if chart.kind == "lines" else ""
                yield fill("<figcaption>{}</figcaption></figure>", name)
        yield "</div></section>"
    yield "</body>\n</html>"


def report(what: str, files: list[str]) -> str:
    figures = read(files)
    charts, name = named_charts(figures), what.removeprefix("chart=")
    if what in ("page", "list"):
        return "".join(
            f"{line}\n" for line in (charts if what == "list" else page(figures, charts))
        )
    if name not in charts:
        raise ReportError(f"no chart is called '{name}'; --list names them")
    return svg(name, charts[name], alone=True)


def main() -> None:
    if len(sys.argv) < 3 or not re.match(r"page$|list$|chart=", sys.argv[1]):
        sys.exit("headrace-report: run it as 'headrace report'")
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    # The viewer's fonts draw the text, so letters that matplotlib's own font lacks do no harm.
    warnings.filterwarnings("ignore", "Glyph .* missing")
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    try:
        if sys.version_info < (3, 10):  # noqa: UP036 - pip is not what installs this file.
            raise ReportError(f"it needs Python 3.10 or later, and {sys.executable} is older")
        data = memoryview(report(sys.argv[1], sys.argv[2:]).encode())
        while data:
            data = data[os.write(1, data) :]
    except ReportError as error:
        sys.exit(f"headrace report: {UNPRINTABLE.sub('?', str(error))}")
    except OSError as error:
        sys.exit(f"headrace report: cannot write the output: {error.strerror}")


if __name__ == "__main__":
    main()
