"""Measures Headrace against the best that can be done without it, on generated data."""

import argparse
import importlib.util
import json
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from .._cache import POLICIES
from . import report
from .report import Figure, Result, Skipped

if TYPE_CHECKING:
    from .session import Session

FIGURES = (
    Figure("gather.hit", "Time for cached rows, over torch.index_select", 1.5, 1.1, True),
    Figure("gather.zipf", "Rows/s of Zipf ids from a table in RAM, over tuned PyTorch", 2, 5),
    Figure("gather.disk", "Rows/s of uniform ids from a cold file, over tuned PyTorch", 1.2, 1.6),
    Figure(
        "peers.pagecache", "Loading safetensors from the page cache, over the best other loader"
    ),
    Figure("peers.disk", "Loading safetensors from the disk, over the best other loader"),
)


def parse() -> tuple[argparse.Namespace, list[Figure]]:
    parser = argparse.ArgumentParser("python -m headrace.bench", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="all|FAMILY|FIGURE", help="default: all")
    add("--json", action="store_true", help="print one JSON object; the text goes to stderr")
    add("--dir", default=".", help="a folder on the disk to measure, with 2 GiB free")
    add("--device", default="auto", help="auto, cpu or cuda:N")
    add("--quick", action="store_true", help="tiny sizes, which only show that the figures run")
    add("--runs", type=int, default=report.USUAL_RUNS, help="runs of each side (default: 5)")
    add("--policy", choices=POLICIES, default=POLICIES[0], help="the cache's replacement policy")
    add("--list", action="store_true", help="name the figures, and run none")
    arguments = parser.parse_args()
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    names = arguments.names or ["all"]
    for name in names:
        if not any(figure.is_selected_by(name) for figure in FIGURES):
            parser.error(f"no figure or family is called '{name}' (see --list)")
    return arguments, [figure for figure in FIGURES if any(map(figure.is_selected_by, names))]


def measure(session: "Session", figure: Figure, run: Callable[["Session", Result], None]) -> Result:
    result = Result(figure)
    start = time.monotonic()
    session.use_threads(session.cores)
    try:
        run(session, result)
    except Skipped as reason:
        result.outcome, result.reason = "skipped", str(reason)
    except Exception as error:  # The other figures still run.
        result.outcome, result.reason = "failed", f"{type(error).__name__}: {error}"
    result.notes["took"] = f"{time.monotonic() - start:.1f} s"
    return result


def interrupt(number: int, _frame: object) -> None:
    signal.signal(number, signal.SIG_IGN)  # `timeout` sends it twice.
    raise KeyboardInterrupt(number)


def main() -> int:
    arguments, figures = parse()
    if arguments.list:
        print(*(f"{figure.name:18}{figure.about}" for figure in figures), sep="\n")
        return 0
    if not importlib.util.find_spec("torch"):
        sys.exit("headrace.bench: the baselines need PyTorch, which is not installed")
    from . import gather, peers
    from .session import Session

    try:
        tempfile.TemporaryFile(dir=arguments.dir).close()
        session = Session(arguments)
    except (OSError, RuntimeError, ValueError) as error:
        sys.exit(f"headrace.bench: {error}")
    measures = {
        "gather.hit": gather.hit,
        "gather.zipf": gather.zipf,
        "gather.disk": gather.disk,
        "peers.pagecache": peers.page_cache,
        "peers.disk": peers.disk,
    }
    text = sys.stderr if arguments.json else sys.stdout
    print(report.machine_text(session.hardware, session.caveat), file=text, flush=True)
    results: list[Result] = []
    ending = 0
    try:
        for figure in figures:
            results.append(measure(session, figure, measures[figure.name]))
            print(f"\n{results[-1].text(session.caveat)}", file=text, flush=True)
    except KeyboardInterrupt as interruption:
        ending = next(iter(interruption.args), signal.SIGINT)
        message = "interrupted, so only the finished figures are reported"
        print(f"\nheadrace.bench: {message}", file=sys.stderr)
    if len(results) > 1:
        print("", *(result.headline(session.caveat) for result in results), sep="\n", file=text)
    if arguments.json:
        print(json.dumps(report.as_json(session.hardware, session.caveat, results), indent=2))
    return 128 + ending if ending else int(any(result.outcome == "failed" for result in results))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, interrupt)
    sys.exit(main())
