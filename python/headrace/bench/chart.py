"""Draws the sweep that `python -m headrace.bench sweep -o FILE` measured."""

import argparse
import importlib.util
import itertools
import json
import sys
from pathlib import Path
from typing import Any

from .report import size_text


def draw(cases: list[dict[str, Any]], title: str, output: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(9, 3.8), layout="constrained")
    figure.suptitle(title, fontsize=10)
    skews = list(dict.fromkeys(case["skew"] for case in cases))
    sizes = sorted({case["row_bytes"] for case in cases})
    panels = figure.subplots(1, len(skews), sharey=True, squeeze=False)[0]
    for panel, skew in zip(panels, skews, strict=True):
        for (number, size), writable in itertools.product(enumerate(sizes), (False, True)):
            points = [
                (case["batch"], case["speed_up"])
                for case in cases
                if (case["skew"], case["row_bytes"], case["writable"]) == (skew, size, writable)
            ]
            label = size_text(size) if panel is panels[0] and not writable else None
            style = "--" if writable else ".-"
            panel.plot(*zip(*points, strict=True), style, color=f"C{number}", label=label, lw=1.2)
        panel.axhline(1, color="black", linewidth=0.8)
        panel.set(title=f"{skew} ids", xlabel="ids in a batch", xscale="log")
        panel.set_yscale("log", base=2)
        panel.xaxis.set_major_formatter(EngFormatter())
        panel.yaxis.set_major_formatter("{x:g}")
        panel.minorticks_off()
    panels[0].set_ylabel("speed over host gather")
    figure.legend(title="Rows\n(dashed: writable)", loc="outside right center", frameon=False)
    # Text stays text, and the same results give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "headrace"}):
        figure.savefig(output, format="svg", metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser("python -m headrace.bench.chart", description=__doc__)
    parser.add_argument("results", type=Path, help="the benchmark's JSON")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the SVG file to write")
    arguments = parser.parse_args()
    if not importlib.util.find_spec("matplotlib"):
        sys.exit("headrace.bench.chart: it needs matplotlib, which is not installed")
    try:
        results = json.loads(arguments.results.read_text())
        if "sweep.worst" not in results.get("figures", ()):
            raise ValueError(f"{arguments.results} has no finished sweep")
        hardware = results["hardware"]
        words = (hardware["device"], f"{hardware['cores']} CPU cores", results.get("caveat"))
        cases = results["details"]["sweep.worst"]["cases"]
        draw(cases, "; ".join(filter(None, words)), arguments.output)
    except (OSError, ValueError) as error:
        sys.exit(f"headrace.bench.chart: {error}")


if __name__ == "__main__":
    main()
