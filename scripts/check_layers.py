"""Fails if a folder includes what the table in docs/design.md does not allow it to.

check_layers.py [CHECKOUT]
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# These take events and time in, and give actions out, so that the simulator can run them.
_WITHOUT_IO = {"codec", "core", "plan", "wire", "store", "control", "coordinator", "member"}
_WITHOUT_IO |= {"live", "swarm"}
_IO_HEADERS = re.compile(
    r"sys/.*|unistd\.h|fcntl\.h|thread|future|filesystem|fstream|boost/asio.*"
    r"|base/(fd|library|system|thread_pool|threads|wait_limits)\.h"
)


def allowed_folders(design: str) -> dict[str, set[str]]:
    """A folder may use those that the table names, and all that they may use."""
    allowed: dict[str, set[str]] = {}
    for folder, uses in re.findall(r"^\| `(\w+)/` \|.*\| ([^|]*) \|$", design, re.MULTILINE):
        named = [allowed[name] for name in re.findall(r"`(\w+)`", uses)]
        allowed[folder] = {folder, "weightcast"}.union(*named)
    return allowed


def violations(checkout: Path) -> Iterator[str]:
    allowed = allowed_folders((checkout / "docs/design.md").read_text())
    for path in sorted(path for path in checkout.glob("src/*/**/*") if path.is_file()):
        name = path.relative_to(checkout)
        folder = name.parts[1]
        if folder not in allowed:
            yield f"{name}: docs/design.md has no row for {folder}/"
            continue
        text = path.read_text()
        if folder in _WITHOUT_IO and "Clock::now" in text:
            yield f"{name}: {folder}/ may take the time only from its Scheduler"
        for quote, header in re.findall(r'^#include (["<])([^">]+)', text, re.M):
            is_ours = quote == '"' and "/" in header
            if (is_ours and header.split("/")[0] not in allowed[folder]) or (
                folder in _WITHOUT_IO and _IO_HEADERS.fullmatch(header)
            ):
                yield f"{name}: {folder}/ may not include {header}"


if __name__ == "__main__":
    found = list(violations(Path(sys.argv[1] if len(sys.argv) > 1 else ".")))
    sys.exit("\n".join(found) or 0)
