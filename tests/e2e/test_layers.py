"""The check of the folders' dependencies, which `make lint` runs."""

import shutil
import sys

import pytest
from harness import CHECKOUT, write_tree


@pytest.mark.parametrize(
    ("path", "header", "complaint"),
    [
        ("net/a.cc", '"base/fd.h"', None),
        ("net/a.cc", '"store/file.h"', "net/ may not include store/file.h"),
        ("transport/tcp/a.h", '"../../engine/node.h"', "may not include"),
        ("cli/a.cc", '"base/fd.h"', "cli/ may not include"),
        ("core/a.cc", "<thread>", "core/ may not include thread"),
        ("novel/a.cc", "<string>", "no row for novel/"),
    ],
)
def test_a_wrong_include_is_named(wc, tmp, path, header, complaint):
    write_tree(tmp / "src", {path: f"#include {header}\n".encode()})
    shutil.copytree(CHECKOUT / "docs", tmp / "docs")
    wc.program = sys.executable
    check = wc.start(CHECKOUT / "scripts/check_layers.py", tmp)
    check.ends(1, path, complaint) if complaint else check.ends(0)
