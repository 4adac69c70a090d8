"""The lint step refuses an include that points up the layers."""

import pytest
from testing import lint
from testing.results import Outcome

pytestmark = pytest.mark.host_only


def check_planted(root, source, spelling, header):
    for name, text in ((header, ""), (source, f"#include <stdio.h>\n#include {spelling}\n")):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return lint.check_layers(root)


@pytest.mark.parametrize(
    ("source", "spelling", "header", "reason"),
    [
        ("src/cache/a.c", '"rows/b.h"', "src/rows/b.h", "lies above src/cache"),
        ("src/backend/ram/a.h", '"../../queue/b.h"', "src/queue/b.h", "lies above src/backend"),
        ("include/headrace/a.h", "<base/host.h>", "src/base/host.h", "lies above include"),
        ("src/rows/a.cu", '"tensorfile/b.h"', "tensorfile/b.h", "lies above src/rows"),
        ("apps/scan/a.c", '"harness/b.h"', "bench/harness/b.h", "lies above apps"),
        ("cli/a.c", '"base/b.h"', "src/base/b.h", "is private to the library"),
        ("apps/a.c", '"headrace/impl/b.h"', "include/headrace/impl/b.h", "is private"),
        ("cli/a.c", '"tests/b.h"', "tests/b.h", "is in no layer"),
    ],
)
def test_a_planted_include_fails(tmp_path, source, spelling, header, reason):
    [result] = check_planted(tmp_path, source, spelling, header)
    assert result.outcome is Outcome.FAILED
    assert result.reason.startswith(f"{source}:2: {header} {reason}")


def test_a_new_folder_needs_a_layer(tmp_path):
    [result] = check_planted(tmp_path, "src/new/a.c", '"base/b.h"', "src/base/b.h")
    assert (result.outcome, result.reason) == (Outcome.FAILED, "src/new/a.c is in no layer")


@pytest.mark.parametrize(
    ("source", "header"),
    [
        ("src/rows/a.c", "src/cache/b.h"),
        ("src/api/a.c", "tensorfile/b.h"),
        ("bench/a.c", "apps/b.h"),
        ("cli/a.c", "src/base/host.h"),
    ],
)
def test_an_allowed_include_passes(tmp_path, source, header):
    [result] = check_planted(tmp_path, source, f'"{header.removeprefix("src/")}"', header)
    assert result.outcome is Outcome.PASSED
