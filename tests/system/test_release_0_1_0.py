"""This build against release 0.1.0, which is built from its commit."""

import ast
import re
import signal
import subprocess
import urllib.request

import pytest
from harness import (
    CHECKOUT,
    KIB,
    MIB,
    PROGRAM,
    RDMA,
    RDMA_ENVIRONMENT,
    SLOWLY,
    all_end,
    contents,
    noise,
    staged_bytes,
    staging_areas,
    wait_until,
    weights,
    write_tree,
)
from origins import Web
from releases import OLD, SOURCE, build_0_1_0

FILES = {"config.json": b"{}", "empty": b"", "a/b": b"small", "a/weights": noise(MIB + 5)}
BOTH_WAYS = pytest.mark.parametrize(
    ("first", "second"), [(OLD, PROGRAM), (PROGRAM, OLD)], ids=["old-new", "new-old"]
)


@pytest.fixture(scope="module", autouse=True)
def release():
    build_0_1_0()


@pytest.fixture
def using(wc):
    def using(program):
        wc.program = program
        return wc

    return using


def test_an_old_agent_is_named_as_no_part_of_the_cache(wc, using, tmp, serve):
    web = serve(Web, FILES)
    old = f"127.0.0.1:{using(OLD).agent(tmp).port}"
    new = using(PROGRAM).agent(tmp, "--cache", tmp / "cache", "--peers", old)
    wait_until(lambda: re.search(f"left out: {old}.*0.1.0", new.err))
    wc.run("pull", f"{web.url}/a/b", tmp / "dst", "--via", old).ends(0, "0.1.0, which has no cache")
    assert contents(tmp / "dst") == {"b": b"small"}


@BOTH_WAYS
@pytest.mark.parametrize("flags", [[], ["--tls"], RDMA], ids=["tcp", "tls", "rdma"])
def test_a_client_pulls_from_an_agent(wc, using, tmp, first, second, flags):
    wc.environment |= RDMA_ENVIRONMENT
    source = write_tree(tmp / "source", FILES)
    agent = using(first).agent(source, *flags)
    url = f"weightcast://127.0.0.1:{agent.port}{source}"
    using(second).run("pull", url, tmp / "dst", *flags)
    assert contents(tmp / "dst") == FILES

    # A second pull asks for digests, and then for the one chunk that differs.
    (tmp / "dst/a/weights").write_bytes(b"?" + FILES["a/weights"][1:])
    again = wc.run("pull", url, tmp / "dst", "--json", *flags, env={"HOME": str(tmp / "other")})
    assert again.column("bytes_fetched") == [128 * KIB]
    assert contents(tmp / "dst") == FILES
    wc.start("pull", f"{url}/none", tmp / "none", *flags).ends(1, "No such file")


@BOTH_WAYS
def test_release_0_1_0_gets_and_gives_plain_bytes(wc, using, tmp, first, second):
    def insisting(version):
        return (
            ["--compress", "always"] if "--compress" in using(version).run("pull", "-h").out else []
        )

    source = write_tree(tmp / "source", {"weights": weights(MIB)})
    flags = insisting(first)
    url = f"weightcast://127.0.0.1:{wc.agent(source, *flags).port}{source}"
    flags = insisting(second)
    assert wc.run("pull", url, tmp / "dst", "--json", *flags).column("carried")[0]["tcp"] == MIB
    assert contents(tmp / "dst") == contents(source)


@BOTH_WAYS
@pytest.mark.parametrize("dry", [[], ["--dry-run"]], ids=["real", "dry"])
def test_with_release_0_1_0_a_base_gives_equal_chunks(wc, using, tmp, first, second, dry):
    old = write_tree(tmp / "steps/old", {"weights": weights(2 * MIB)})
    new = write_tree(tmp / "steps/new", {"weights": weights(2 * MIB)[:MIB] + weights(MIB, 1)})
    url = f"weightcast://127.0.0.1:{using(first).agent(tmp / 'steps').port}{new}"
    root = using(second).run("pull", url, tmp / "dst", "--json", "--reuse", old, *dry)
    assert contents(tmp / "dst") == ({} if dry else contents(new))
    assert root.column("carried")[0]["tcp"] == (0 if dry else MIB)


@BOTH_WAYS
def test_a_mixed_group_is_refused_on_both_sides(using, tmp, first, second):
    source = write_tree(tmp / "source", FILES)
    root = using(first).rank(0, 2, "broadcast", source)
    other = using(second).rank(1, 2, "broadcast", source, tmp / "dst").ends(1)
    wait_until(lambda: "protocol version" in root.err)
    for member in (root, other):
        assert re.search(r"version (1.*this one 2|2.*this one 1)", member.err)
    assert not (tmp / "dst").exists()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_what_it_staged_is_taken_up(using, tmp, how):
    source = write_tree(tmp / "source", {"weights": noise(16 * MIB)})
    members = using(OLD).broadcast(source, [tmp / "node/dst"], *SLOWLY)
    wait_until(lambda: staged_bytes(tmp / "node") > 128 * KIB)
    for member in members:
        member.signal(how)
    for member in members:
        member.wait()
    root = all_end(using(PROGRAM).broadcast(source, [tmp / "node/dst"]))
    assert root.column("bytes_reused")[1] >= 128 * KIB
    assert contents(tmp / "node/dst") == contents(source)
    assert not staging_areas(tmp / "node")


def test_its_receipts_save_the_download(using, tmp, serve):
    url = serve(Web, {"weights": FILES["a/weights"]}).url + "/weights"
    fetched = [
        using(program).run("pull", url, tmp / "dst", "--json").column("bytes_fetched")
        for program in (OLD, PROGRAM)
    ]
    assert fetched == [[MIB + 5], [0]]


def keys_of(value, path=""):
    if isinstance(value, list):
        return set().union(*(keys_of(item, path) for item in value))
    if not isinstance(value, dict):
        return {path}
    return {path}.union(*(keys_of(item, f"{path}.{key}") for key, item in value.items()))


def surface_of(wc, tmp):
    """The flags, JSON keys, exit statuses, routes and metrics that a script can rely on."""
    found = set()
    for command in re.findall(r"^  ([a-z][-a-z]+)  ", wc.run("--help").out, re.MULTILINE):
        flags = re.findall(
            r"^ +(?:-\w, ?)?(--[-a-z]+)", wc.run(command, "--help").out, re.MULTILINE
        )
        found |= {f"{command} {flag}" for flag in flags}
    source = write_tree(tmp / "source", FILES)
    (tmp / "file").write_text("")
    cases = {
        "whole": wc.broadcast,
        "no source": lambda _, destinations: wc.broadcast(tmp / "none", destinations),
        "one fails": lambda *_: wc.broadcast(source, [tmp / "file/dst"]),
    }
    for name, start in cases.items():
        members = start(source, [tmp / "dst"])
        found |= {f"{name} exits {[member.wait() for member in members]}"}
        found |= keys_of(members[0].report, name)
    found |= {f"usage exits {wc.start('broadcast').wait()}"}
    address = f"http://127.0.0.1:{wc.agent(source).port}"
    for route in ("/healthz", "/metrics"):
        with urllib.request.urlopen(address + route) as reply:
            found |= {
                f"{route} {name} {value}"
                for name, value in reply.headers.items()
                if "-Length" not in name
            }
            found |= set(re.findall(r"^# TYPE .*", reply.read().decode(), re.MULTILINE))
    return found


def test_the_program_keeps_its_surface(using, tmp):
    old = surface_of(using(OLD), tmp / "old")
    assert {"pull --hf-cache", "whole.nodes.bytes_received", "one fails exits [3, 1]"} <= old
    assert old - surface_of(using(PROGRAM), tmp / "new") == set()


def signatures_of(checkout):
    """Each public function of the Python package, with its parameters and their places."""
    modules = [path.read_text() for path in (checkout / "python/weightcast").rglob("*.py")]
    exported = "".join(text for text in modules if "__all__" in text)
    found = set()
    for module in map(ast.parse, modules):
        for owner in [module, *(node for node in module.body if isinstance(node, ast.ClassDef))]:
            for node in (node for node in owner.body if isinstance(node, ast.FunctionDef)):
                outermost = getattr(owner, "name", node.name)
                name = f"{getattr(owner, 'name', '')}.{node.name}"
                if f'"{outermost}"' in exported and not re.search(r"\._(?!_init)", name):
                    found |= {(name, at, each.arg) for at, each in enumerate(node.args.args)}
                    found |= {(name, None, each.arg) for each in node.args.kwonlyargs}
    return found


def test_its_programs_still_fit_the_interfaces():
    old = signatures_of(SOURCE)
    assert ("Group.broadcast", 0, "self") in old
    assert old - signatures_of(CHECKOUT) == set()
    # Its own command line is a program that uses nearly all of the public headers.
    sources = [*SOURCE.glob("src/cli/*.cc")]
    unit = "".join(f'#include "{path}"\n' for path in sorted(sources))
    compiler = ["g++", "-std=c++20", "-fsyntax-only", f"-I{CHECKOUT}/include", "-xc++", "-"]
    subprocess.run(compiler, input=unit.encode(), check=True)
