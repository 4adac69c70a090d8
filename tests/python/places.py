"""Where the package under test lies. Other folders have a conftest too, so tests import this."""

import os
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
PROGRAM = REPOSITORY / (os.environ.get("HEADRACE_PROGRAM") or "build/headrace")
PACKAGE_FOLDER = str(PROGRAM.parent / "python")
