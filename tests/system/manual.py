"""Runs a page of the manual from top to bottom, as a reader would.

A block whose title is a file's name is saved under that name. In a `console` block, each line that
starts with "$ " is typed into a shell, and the lines after it are what it has to print. Its title
says on which hosts. Figures may differ, and further lines may come between.
"""

import contextlib
import os
import re
import shlex
import signal
import subprocess

from harness import CHECKOUT, Member, wait_until

_BLOCK = re.compile(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', re.M | re.S)
_FIGURE = re.compile(r"\b[0-9a-f]{12,}\b|(?<![\w-])\d[\d.,]*(?: ?(?:[KMG]i)?B\b| m?s\b)?")
# These depend on how busy this machine is.
_MAY_BE_ABSENT = re.compile(r"; compression saved \d+%|(?<= s) at [\d.]+ \w+/s")


def _shape(line):
    """A figure of 0 stays, since "0 B from the origin" is often the point."""
    line = _MAY_BE_ABSENT.sub("", line)
    return _FIGURE.sub(lambda found: found[0] if found[0] == "0 B" else "#", line).split()


def _shows(printed, expected):
    remaining = iter(map(_shape, printed.splitlines()))
    return all(_shape(line) in remaining for line in expected if line.strip())


class Shell:
    """One bash, so that background jobs outlive the command that starts them."""

    def __init__(self, wrap, folder, environment):
        self._folder, self._typed = folder, 0
        self._bash = Member(
            wrap(["bash"]),
            stdin=subprocess.PIPE,
            cwd=folder,
            env=environment,
            start_new_session=True,
        )
        self.type('ls() { command ls -C "$@"; }')  # as on a terminal

    def type(self, command):
        """Returns a function that gives what it has printed so far."""
        self._typed += 1
        log = self._folder.parent / f"shell-{self._bash.process.pid}-{self._typed}"
        line = f"{{ {command}\n}} >{shlex.quote(str(log))} 2>&1 </dev/null; echo $?\n"
        self._bash.process.stdin.write(line.encode())
        self._bash.process.stdin.flush()
        wait_until(lambda: len(self._bash.out.split()) == self._typed)
        assert self._bash.out.split()[-1] == "0", f"{command}\n{log.read_text()}"
        return log.read_text

    def close(self):
        os.killpg(self._bash.process.pid, signal.SIGKILL)
        self._bash.process.stdin.close()
        self._bash.close()


def run_page(name, folder, environment, wrap_for, places=None):
    """`wrap_for(host)` is as for Runner.start, and the host is None in a block without a title.

    `places` has, for each path of the page, the one that is really used.
    """

    def placed(text):
        for written, real in (places or {}).items():
            text = re.sub(rf"(?<![\w/]){written}\b", str(real), text)
        return text

    folder.mkdir()
    page = placed((CHECKOUT / "docs" / name).read_text())
    shells, commands = {}, 0
    with contextlib.ExitStack() as closing:
        for language, title, text in _BLOCK.findall(page):
            if re.fullmatch(r"\w+\.\w+", title):
                (folder / title).write_text(text)
            if language != "console":
                continue
            for host in re.findall(r"gpu\d+", title) or [None]:
                if host not in shells:
                    shells[host] = Shell(wrap_for(host), folder, environment)
                    closing.callback(shells[host].close)
                for step in re.split(r"^\$ ", text, flags=re.M)[1:]:
                    command, *expected = step.splitlines()
                    _check(command, shells[host].type(command), expected)
                    commands += 1
    assert commands > 0


def _check(command, printed, expected):
    try:
        if command.endswith("&"):
            wait_until(lambda: _shows(printed(), expected))
        assert _shows(printed(), expected), "\n".join(["the page says:", *expected])
    finally:
        print(f"$ {command}\n{printed()}", end="")
