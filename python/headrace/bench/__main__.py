"""Measures Headrace against the best that can be done without it, on generated data."""

import argparse
import importlib.util
import json
import pkgutil
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path
from typing import TYPE_CHECKING

from .._cache import POLICIES
from . import figures, report
from .report import Figure, Result, Skipped

if TYPE_CHECKING:
    from .session import Session


def parse() -> tuple[argparse.Namespace, list[Figure]]:
    parser = argparse.ArgumentParser("python -m headrace.bench", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="all|FIGURE|PREFIX", help="default: all")
    add("--skip", action="append", default=[], metavar="NAME", help="leave these figures out")
    add("--json", action="store_true", help="print one JSON object; the text goes to stderr")
    add("-o", "--output", type=Path, metavar="FILE", help="write that object after each figure")
    add("--dir", default=".", help="a folder on the disk to measure, with 20 GiB free")
    add("--keep", action="store_true", help="leave the large table in that folder, for later runs")
    add("--device", default="auto", help="auto, cpu or cuda:N")
    add("--quick", action="store_true", help="tiny sizes, which only show that the figures run")
    add("--shrink", type=int, choices=(1, 2, 4, 8, 16), help="divide every size by this")
    add("--runs", type=int, default=report.USUAL_RUNS, help="runs of each side (default: 5)")
    add("--policy", choices=POLICIES, default=POLICIES[0], help="the cache's replacement policy")
    add("--list", action="store_true", help="name the figures, and run none")
    arguments = parser.parse_args()
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    try:
        chosen, skipped = figures.named(arguments.names or ["all"]), figures.named(arguments.skip)
    except ValueError as error:
        parser.error(str(error))
    return arguments, [figure for figure in chosen if figure not in skipped]


def measure(session: "Session", figure: Figure) -> Result:
    result = Result(figure)
    start = time.monotonic()
    session.use_threads(session.cores)
    try:
        module, function = figure.function.split(".")
        pkgutil.resolve_name(f"{__package__}.{module}:{function}")(session, result)
    except Skipped as reason:
        result.outcome, result.reason = "skipped", str(reason)
    except Exception as error:  # The other figures still run.
        traceback.print_exc()
        result.outcome, result.reason = "failed", f"{type(error).__name__}: {error}"
    result.notes["took"] = f"{time.monotonic() - start:.1f} s"
    return result


def interrupt(number: int, _frame: object) -> None:
    signal.signal(number, signal.SIG_IGN)  # `timeout` sends it twice.
    raise KeyboardInterrupt(number)


def main() -> int:
    arguments, chosen = parse()
    if arguments.list:
        print(*(f"{figure.name:22}{figure.about}" for figure in chosen), sep="\n")
        return 0
    if not importlib.util.find_spec("torch"):
        sys.exit("headrace.bench: the baselines need PyTorch, which is not installed")
    from .session import Session

    results: list[Result] = []

    def as_json() -> str:
        return json.dumps(report.as_json(session.hardware, session.caveat, results), indent=2)

    def save() -> None:
        if arguments.output:
            arguments.output.write_text(as_json() + "\n")

    try:
        tempfile.TemporaryFile(dir=arguments.dir).close()
        session = Session(arguments)
        save()
    except (OSError, RuntimeError, ValueError) as error:
        sys.exit(f"headrace.bench: {error}")
    text = sys.stderr if arguments.json else sys.stdout
    print(report.machine_text(session.hardware, session.caveat), file=text, flush=True)
    ending = 0
    try:
        with session.cleanup:
            for figure in chosen:
                results.append(measure(session, figure))
                save()
                print(f"\n{results[-1].text()}", file=text, flush=True)
    except KeyboardInterrupt as interruption:
        ending = next(iter(interruption.args), signal.SIGINT)
        message = "interrupted, so only the finished figures are reported"
        print(f"\nheadrace.bench: {message}", file=sys.stderr)
        save()
    if len(results) > 1:
        print("", *(result.headline() for result in results), sep="\n", file=text)
    if arguments.json:
        print(as_json())
    return 128 + ending if ending else int(any(result.outcome == "failed" for result in results))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, interrupt)
    sys.exit(main())
