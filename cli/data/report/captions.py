"""What a chart says of its numbers' source: the path, the hardware, and how far to trust them."""

import re
from typing import NamedTuple

from .layout import Chart
from .names import before_word, joined
from .results import Figure, Json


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
        elif quoted := re.search("path(?: at opening)?: (.*)", text, re.DOTALL):
            paths.append(DataPath(key, quoted[1], simulated))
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
