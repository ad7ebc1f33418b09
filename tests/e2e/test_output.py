"""What the program prints."""

import contextlib
import os
import pty
import re
import socket

import pytest
from harness import all_end, wait_until


def test_version(wc):
    assert re.fullmatch(r"weightcast \d+\.\d+\.\d+ \(protocol \d+\)\n", wc.run("--version").out)


@pytest.mark.parametrize(
    "command",
    [
        "",
        "broadcast",
        "all-gather",
        "gather",
        "pull",
        "agent",
        "run",
        "once",
        "status",
        "bench",
        "publish",
        "subscribe",
    ],
)
def test_help_has_examples(wc, command):
    examples = wc.run(*command.split(), "--help").out.partition("Examples:")[2]
    assert f"weightcast {command}" in examples


def test_a_log_gets_an_occasional_plain_line(wc, tmp, model):
    root, _ = wc.broadcast(model, [tmp / "out"], "--limit-rate", "32K")
    wait_until(lambda: "%" in root.err)
    assert re.fullmatch(r"weightcast: [ -~]*\d+%[ -~]*\n", root.err)


def test_no_command_is_wrong_usage(wc):
    assert wc.start().ends(2, "broadcast").out == ""


def test_one_summary_line_from_one_rank_and_json_from_rank_0(wc, tmp, model):
    root, other = wc.broadcast(model, [tmp / "out"])
    all_end([root, other])
    assert re.fullmatch(
        rf"weightcast: 3 files, 4.00 MiB: 2 members complete in .* at .*/s; in {model}\n", root.err
    )
    assert (other.out, other.err) == ("", "")
    node, size = root.report["nodes"][1], root.report["bytes"]
    assert 0 < node["seconds"] <= root.report["seconds"]
    expected = {"rank": 1, "host": socket.gethostname(), "state": "complete", "transport": "tcp"}
    expected |= {"bytes_received": size, "bytes_sent": 0, "bytes_reused": 0, "error": None}
    assert node.items() >= expected.items()


def test_quiet(wc, tmp, model):
    root = wc.run("broadcast", model, tmp / "out", "--local", 2, "--quiet")
    assert (root.out, root.err) == ("", "")


def test_a_terminal_gets_one_live_bar(wc, tmp, model):
    screen, terminal = pty.openpty()
    root = wc.start(
        "broadcast", model, tmp / "out", "--local", 2, "--limit-rate", "3M", stderr=terminal
    )
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):
        while piece := os.read(screen, 4096):
            shown += piece
    os.close(screen)
    assert root.wait() == 0
    assert re.search(rb"\[=* *\] +\d+% of 4.00 MiB, [\d.]+ .iB/s, [\d.]+ s left, slowest ", shown)
    assert shown.count(b"\n") == 1
