"""Where the build under test lies. Each folder has a conftest of its own, so tests import this."""

import os

from testing import ROOT

PROGRAM = (ROOT / (os.environ.get("HEADRACE_PROGRAM") or "build/headrace")).resolve()
PACKAGE_FOLDER = str(PROGRAM.parent / "python")
