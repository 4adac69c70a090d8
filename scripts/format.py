"""Formats every source file in place: `make format`."""

import sys

from testing.commands import run
from testing.lint import CLANG_FORMAT, RUFF, formatted_sources

if __name__ == "__main__":
    sys.exit(run([CLANG_FORMAT, "-i", *formatted_sources()])[0] or run([*RUFF, "format"])[0])
