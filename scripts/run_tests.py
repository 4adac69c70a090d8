"""Runs the steps of `make test`, `check`, `test-gpu` or `fuzz`, and ends with a line of totals."""

import argparse
import ctypes
import platform
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from testing import ROOT, lint
from testing.builds import Build
from testing.commands import check, run
from testing.fuzz import BRIEF_RUNS, Fuzzers
from testing.results import Outcome, Result, any_failed, summary, totals

Step = Callable[[], list[Result]]

# By default a sanitizer exits with 1, which a test of an error message would take for success.
SANITIZER_OPTIONS = "exitcode=99:allocator_may_return_null=1:allow_addr2line=1"
WITHOUT_MODELS = ("--label-exclude", "^model$")
PYTEST_SUITES = sorted(
    {str(path.parent.relative_to(ROOT / "tests")) for path in ROOT.glob("tests/**/test_*.py")}
)


def after_build(build: Build, *suites: Step, target: str = "all") -> Step:
    def step() -> list[Result]:
        results = build.compile(target)
        if any_failed(results):
            return results
        return results + [result for suite in suites for result in suite()]

    return step


def cpu_variant(plain: Build, name: str, *flags: str) -> Build:
    all_flags = [*plain.cmake_flags, "-DHEADRACE_CUDA=OFF", *flags]
    return replace(plain, folder=plain.folder / name, cmake_flags=all_flags)


def sanitized(build: Build) -> Build:
    # Older sanitizer runtimes crash at start-up under the wider address randomisation of newer
    # kernels. Some containers forbid turning it off.
    launcher = ["setarch", platform.machine(), "--addr-no-randomize"]
    allowed = run([*launcher, "true"], capture=True)[0] == 0
    environment = {
        **build.environment,
        "ASAN_OPTIONS": SANITIZER_OPTIONS,
        "UBSAN_OPTIONS": f"{SANITIZER_OPTIONS}:print_stacktrace=1",
        "TSAN_OPTIONS": f"{SANITIZER_OPTIONS}:halt_on_error=1",
    }
    return replace(build, environment=environment, launcher=launcher if allowed else [])


def fuzzers(plain: Build) -> Fuzzers:
    flags = (
        "-DCMAKE_C_COMPILER=clang",
        "-DHEADRACE_SANITIZE=address,undefined,fuzzer-no-link",
        # No target does real I/O.
        "-DLIBNBD_INCLUDE_DIR=OFF",
        "-DLIBURING_LIBRARY=OFF",
    )
    return Fuzzers(sanitized(cpu_variant(plain, "fuzz", *flags)))


def fuzz_steps(plain: Build, seconds: int) -> dict[str, Step]:
    at_length = fuzzers(plain).at_length
    return {target: partial(at_length, target, seconds) for target in BRIEF_RUNS}


def check_steps(plain: Build) -> dict[str, Step]:
    plain.environment["HEADRACE_TEST_DEVICE"] = "cpu"
    build = cpu_variant(plain, "check")
    suites: dict[str, Step] = {
        "core": partial(build.ctest, "--tests-regex", "^core"),
        "rows": partial(build.ctest, "--tests-regex", "^(optim|ram|rows)"),
        "python": partial(build.pytest, ["python"], "-m", "not slow"),
    }
    return {name: after_build(build, it, target=f"check_{name}") for name, it in suites.items()}


def cpu_steps(plain: Build, wanted: list[str], cleanup: ExitStack) -> dict[str, Step]:
    plain.environment["HEADRACE_TEST_DEVICE"] = "cpu"
    optional = (
        "-GUnix Makefiles",  # CMake's default, whatever the other builds use
        "-DCMAKE_BUILD_TYPE=None",
        "-DHEADRACE_TESTS=OFF",
        "-DLIBNBD_INCLUDE_DIR=OFF",
        "-DLIBNVME_INCLUDE_DIR=OFF",
        "-DLIBURING_LIBRARY=OFF",
        "-DJANSSON_LIBRARY=OFF",
    )
    minimal = cpu_variant(plain, "minimal", *optional)
    asan = sanitized(cpu_variant(plain, "asan", "-DHEADRACE_SANITIZE=address,undefined"))
    # gcc refuses fences under ThreadSanitizer. This is also the build that holds clang to -Werror.
    tsan = sanitized(
        cpu_variant(plain, "tsan", "-DHEADRACE_SANITIZE=thread", "-DCMAKE_C_COMPILER=clang")
    )
    tidies = not wanted or "tidy" in wanted
    return {
        "style": lint.style,
        "plain": after_build(plain, plain.ctest, partial(plain.pytest, PYTEST_SUITES)),
        "minimal": after_build(minimal, lambda: check("demo", [minimal.folder / "examples/demo"])),
        "asan": after_build(
            asan, lambda: asan.ctest(*WITHOUT_MODELS), partial(asan.pytest, ["cli", "build"])
        ),
        "tsan": after_build(tsan, lambda: tsan.ctest(*WITHOUT_MODELS)),
        "fuzz": fuzzers(plain).briefly,
        "tidy": lint.start_tidy([plain, minimal], cleanup) if tidies else list,
    }


def why_no_gpu(build: Build) -> str | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "no NVIDIA driver is installed"
    if status := driver.cuInit(0):
        return f"the NVIDIA driver found no usable GPU (CUDA error {status})"
    if not any_failed(build.configure()) and not build.has_cuda():
        return "the build has no CUDA, which takes nvcc 12 or later and HEADRACE_CUDA=ON"
    return None


def gpu_steps(build: Build) -> dict[str, Step]:
    build.environment["HEADRACE_TEST_DEVICE"] = "cuda:0"
    return {
        "ctest": after_build(build, lambda: build.ctest(*WITHOUT_MODELS)),
        "pytest": after_build(build, partial(build.pytest, PYTEST_SUITES, "-m", "not host_only")),
        "memcheck": after_build(build, build.memcheck),
    }


def run_steps(steps: dict[str, Step]) -> dict[str, list[Result]]:
    results = {}
    for name, step in steps.items():
        print(f"==== {name}")
        start = time.monotonic()
        results[name] = step()
        print(f"==== {name} took {time.monotonic() - start:.0f} s ({totals(results[name])})\n")
    return results


def main(cleanup: ExitStack) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--jobs", type=int, default=1, help="compilers at once")
    parser.add_argument("--test-jobs", type=int, default=1, help="tests at once")
    parser.add_argument("--steps", type=str.split, default=[], help="only these, space-separated")
    parser.add_argument("--check", action="store_true", help="the short loop, without nvcc")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--fuzz", type=int, metavar="SECONDS", help="fuzz each target for so long")
    parser.add_argument("cmake_flags", nargs="*")
    arguments = parser.parse_args()

    build = Build(
        arguments.build.resolve(), arguments.cmake_flags, arguments.jobs, arguments.test_jobs
    )
    if arguments.gpu:
        steps = gpu_steps(build)
    elif arguments.check:
        steps = check_steps(build)
    elif arguments.fuzz is None:
        steps = cpu_steps(build, arguments.steps, cleanup)
    elif arguments.fuzz > 0:
        steps = fuzz_steps(build, arguments.fuzz)
    else:
        parser.error("the seconds to fuzz for must be 1 or more")
    if unknown := set(arguments.steps) - set(steps):
        parser.error(f"no step named {', '.join(sorted(unknown))}; there are {', '.join(steps)}")

    if arguments.gpu and (reason := why_no_gpu(build)):
        results = {"gpu": [Result("these tests need a GPU", Outcome.FAILED, reason)]}
    else:
        results = run_steps({name: steps[name] for name in arguments.steps or steps})
    print(summary(results))
    return int(any(map(any_failed, results.values())))


if __name__ == "__main__":
    with ExitStack() as stack:
        sys.exit(main(stack))
