"""What `cmake --install` and the Debian packages give a user."""

import os
import pty
import re
import select
import shutil
import subprocess

import pytest
from harness import BUILD, CHECKOUT, PATIENCE, all_end, contents, write_tree
from releases import debian_packages


def output(*command, **options):
    return subprocess.check_output(command, text=True, **options)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    output("cmake", "--install", BUILD, "--prefix", prefix)
    return prefix


def test_the_example_builds_outside_the_tree_and_runs(wc, tmp, prefix):
    example = shutil.copytree(prefix / "share/doc/weightcast/examples/cpp", tmp / "example")
    output("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=example)
    output("cmake", "--build", "build", cwd=example)
    assert not any(str(CHECKOUT) in path.read_text() for path in prefix.glob("lib*/**/*.cmake"))

    wc.program = example / "build/share_checkpoints"
    job = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(wc.port)}
    nodes = [write_tree(tmp / f"n{rank}", {f"shard-{rank}": b"x"}) for rank in range(2)]
    all_end([wc.start(node, env={"RANK": str(rank), **job}) for rank, node in enumerate(nodes)])
    assert contents(nodes[0]) == contents(nodes[1]) == {"shard-0": b"x", "shard-1": b"x"}


def test_the_man_page_has_every_flag(wc, prefix):
    page = prefix / "share/man/man1/weightcast.1"
    shown = subprocess.run(
        ["man", "--warnings", "-l", page], capture_output=True, text=True, check=True
    )
    assert not shown.stderr
    for command in ("broadcast", "pull", "agent", "bench"):
        flags = set(re.findall(r"--[a-z-]+", wc.run(command, "--help").out)) - {"--help"}
        assert len(flags) > 5
        assert [flag for flag in flags if flag not in shown.stdout] == []


SHELLS = {
    "bash": ("--norc", "source {}/share/bash-completion/completions/weightcast"),
    "zsh": ("-f", "fpath+=({}/share/zsh/*(/)); autoload compinit; compinit -u -D"),
}


@pytest.mark.parametrize("shell", SHELLS)
def test_a_shell_completes_commands_flags_choices_and_paths(tmp, prefix, shell):
    (tmp / "some-model").touch()
    flag, setup = SHELLS[shell]
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    env = {"PATH": os.environ["PATH"], "TERM": "dumb", "HOME": str(tmp)}
    with subprocess.Popen(
        ["setsid", "-c", shell, flag, "-i"], cwd=tmp, env=env, **streams
    ) as process:
        try:
            os.write(ours, setup.format(prefix).encode() + b'; weightcast() { echo "<$*>"; }\n')
            os.write(ours, b"weightcast broadc\tsome\t--transport rd\t--dry\t--link som\t\n")
            screen = b""
            while not (found := re.search(rb"<(broadc.*)>", screen)):
                assert select.select([ours], [], [], PATIENCE)[0], screen
                screen += os.read(ours, 4096)
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
    assert found[1] == b"broadcast some-model --transport rdma --dry-run --link some-model"


def test_the_debian_packages(wc, tmp, model):
    program, library = debian_packages(BUILD, tmp)
    needs = output("dpkg-deb", "--field", program, "Depends")
    assert all(name in needs for name in ("libcurl4", "libssl", "libxxhash"))
    assert "weightcast-config.cmake" in output("dpkg-deb", "--contents", library)
    output("dpkg-deb", "--extract", program, tmp / "root")
    wc.program = tmp / "root/usr/bin/weightcast"
    wc.run("broadcast", model, tmp / "copies", "--local", 2)
    assert contents(tmp / "copies/1") == contents(model)
