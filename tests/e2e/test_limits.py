"""A process that is short of threads, descriptors or memory says so, and never hangs."""

import pytest
from harness import BUILD, MIB, contents, faults, noise, write_tree
from origins import Web

SANITIZED = BUILD.name in ("asan", "tsan")
FILES = {"weights": noise(MIB)}


@pytest.fixture(params=["path", "web", "group"])
def start(request, wc, tmp, serve):
    """Starts a transfer to tmp/NAME, and returns the member that `options` are for."""
    source = write_tree(tmp / "src", FILES)
    url = serve(Web, FILES).url

    def start(name, **options):
        if request.param != "group":
            origin = source if request.param == "path" else f"{url}/weights"
            return wc.start("pull", origin, tmp / name, "--buffers", 2, **options)
        limits = ["--join-timeout", 3, "--peer-timeout", 2]
        root = wc.rank(0, 2, "broadcast", source, *limits)
        member = wc.rank(1, 2, "broadcast", source, tmp / name, *limits, **options)
        member.wait()
        root.process.kill()
        root.wait()
        return member

    return start


def outcomes(members, tmp, *phrases):
    """The exit statuses. A failure has all of `phrases`, and a success has the files."""
    statuses = []
    for name, member in members:
        statuses.append(member.wait())
        if statuses[-1] == 0:
            assert contents(tmp / name) == FILES
        else:
            member.ends(1, *phrases)
            assert not (tmp / name).exists()
    return statuses


def test_too_few_threads(tmp, start):
    members = ((f"d{n}", start(f"d{n}", env=faults(threads=n))) for n in [*range(8), 100])
    statuses = outcomes(members, tmp, "cannot start a thread", "ulimit -u")
    assert (statuses[0], statuses[-1]) == (1, 0)


@pytest.mark.skipif(SANITIZED, reason="the sanitizers need descriptors of their own")
def test_too_few_descriptors(tmp, start):
    def limited(count):
        return start(f"d{count}", wrap=lambda words: ["prlimit", f"--nofile={count}", *words])

    members = ((f"d{count}", limited(count)) for count in [*range(4, 26), 64])
    statuses = outcomes(members, tmp, "ulimit -n")
    assert (statuses[0], statuses[-1]) == (1, 0)


@pytest.mark.skipif(SANITIZED, reason="the sanitizers need terabytes of address space")
@pytest.mark.parametrize("mib", [64, 96, 128])
def test_a_large_spec_under_a_cap_on_memory(wc, tmp, mib):
    (tmp / "spec.json").write_text('{"x":[' + "0," * (4 * MIB) + "0]}")
    limit = ["prlimit", f"--data={mib * MIB}", "--core=0"]
    member = wc.start("run", tmp / "spec.json", wrap=lambda words: [*limit, *words])
    member.ends(1, "out of memory", "ulimit -d")


@pytest.mark.parametrize("command", [["broadcast", "--alone"], ["pull"]])
def test_links_that_fan_out_past_the_limit_are_refused_before_they_are_listed(wc, tmp, command):
    write_tree(tmp / "level9", {"file": b""})
    for level in range(9):
        (tmp / f"level{level}").mkdir()
        for name in range(10):
            (tmp / f"level{level}/{name}").symlink_to(tmp / f"level{level + 1}")
    wc.start(*command, tmp / "level0", tmp / "dst").ends(1, "limit of 10000000", "links")
    wc.run(*command, tmp / "level7", tmp / "dst")
    assert len(contents(tmp / "dst")) == 100
