"""The README and the manual, as blocks of code."""

import re

from testing import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "bench/README.md"]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(language):
    """Each block as its page, its first line's number and its text."""
    return [
        (page, text.count("\n", 0, found.start(2)) + 1, found[2])
        for page in PAGES
        for text in [page.read_text()]
        for found in FENCED.finditer(text)
        if found[1] == language
    ]
