"""What an agent's cache keeps, evicts and repairs."""

import os
import re
import shutil
import signal
import stat
from dataclasses import replace

import pytest
from agents import MODEL, Agent, GatedHub, provenance, start_cluster
from harness import CHECKOUT, KIB, MIB, contents, faults, noise, wait_until, write_tree
from origins import COMMIT, Reply, Web

FILES = {"config.json": b"{}", "empty": b"", "sub/weights.bin": noise(4 * MIB)}
SIZE = 4 * MIB + 2
REPOSITORY = "hub/models--org--model"


@pytest.fixture
def hub(wc, serve):
    hub = serve(GatedHub, FILES, serve(Web))
    wc.environment |= hub.environment
    return hub


@pytest.fixture
def web(serve):
    return serve(Web, {name: noise(MIB, ord(name)) for name in "abcde"} | {"huge": noise(4 * MIB)})


@pytest.fixture
def small_cache(wc, tmp, web):
    """It has room for three of the web server's files."""
    return Agent(wc, tmp / "cache", "--cache-size", "3.5M", "--allow", web.url).start()


def warm(agent, web, names):
    for name in names:
        agent.cache("warm", f"{web.url}/{name}").ends(0)
        assert agent.disk_use() <= 3.5 * MIB


def names_held(agent):
    return "".join(sorted(held["source"].rpartition("/")[2] for held in agent.held()))


def test_what_was_used_least_recently_goes_first_even_after_a_restart(small_cache, web):
    warm(small_cache, web, "abca")
    small_cache.kill()
    warm(small_cache.start(), web, "d")
    assert names_held(small_cache) == "acd"
    assert small_cache.metric("evictions_total") == 1
    assert 3 * MIB < small_cache.metric("held_bytes") <= small_cache.metric("capacity_bytes")


def test_what_is_pinned_stays_even_after_a_restart(small_cache, web):
    small_cache.cache("pin", f"{web.url}/a").ends(0)
    small_cache.kill()
    warm(small_cache.start(), web, "bcde")
    assert names_held(small_cache) == "ade"
    small_cache.cache("unpin", f"{web.url}/a").ends(0)
    warm(small_cache, web, "b")
    assert names_held(small_cache) == "bde"


def test_what_is_being_served_stays(tmp, small_cache, web):
    warm(small_cache, web, "a")
    slow = small_cache.pull(tmp / "dst", "--limit-rate", "16K", source=f"{web.url}/a")
    wait_until(lambda: small_cache.metric('served_bytes_total{from="cache"}'))
    slow.signal(signal.SIGSTOP)
    warm(small_cache, web, "bcd")
    assert names_held(small_cache) == "acd"
    small_cache.cache("remove", f"{web.url}/a").ends(1, "being fetched or served")


def test_a_model_larger_than_the_cache_evicts_nothing(tmp, small_cache, web):
    warm(small_cache, web, "a")
    words = "it needs 4.01 MiB", "may hold 3.50 MiB", "--cache-size"
    small_cache.cache("pin", f"{web.url}/huge").ends(1, *words)
    small_cache.pull(tmp / "dst", source=f"{web.url}/huge").ends(0, "going to the origin", *words)
    assert contents(tmp / "dst") == {"huge": web.files["huge"]}
    assert names_held(small_cache) == "a"


def test_a_lower_size_applies_at_the_start(small_cache, web):
    warm(small_cache, web, "abc")
    small_cache.kill()
    small_cache.start("--cache-size", "1.5M")
    wait_until(lambda: names_held(small_cache) == "c")


def test_a_full_disk_is_named_and_the_pull_goes_on(wc, tmp, hub):
    agent = Agent(wc, tmp / "cache").start(env=faults(free_bytes=MIB))
    agent.pull(tmp / "dst").ends(0, "for lack of disk space", tmp / "cache")
    assert contents(tmp / "dst") == FILES


def test_a_failing_disk_is_named_and_the_pull_goes_on(wc, tmp, hub):
    agent = Agent(wc, tmp / "cache").start(env=faults(write=12))
    agent.pull(tmp / "dst").ends(0, "going to the origin", "Input/output error")
    assert contents(tmp / "dst") == FILES


def test_the_hub_folder_is_a_hugging_face_cache_and_follows_eviction(wc, tmp, hub):
    agent = Agent(wc, tmp / "cache", "--cache-size", "5M").start()
    agent.pull(tmp / "first").ends(0)
    repository = agent.folder / REPOSITORY
    assert contents(repository / "snapshots" / COMMIT) == FILES
    assert (repository / "refs/main").read_text() == COMMIT

    hub.move({"sub/weights.bin": noise(4 * MIB, 1)})
    agent.pull(tmp / "second").ends(0)
    assert (repository / "refs/main").read_text() == hub.commit
    assert contents(repository / "snapshots" / hub.commit) == hub.files
    assert all(path.exists() for path in repository.rglob("*"))
    assert agent.disk_use() <= 5 * MIB

    agent.cache("remove", MODEL).ends(0)
    assert not repository.exists()


def test_repositories_that_share_files_stay_within_the_size(wc, tmp, hub):
    hub.files = {"LICENSE": b"shared"} | {f"{n}.bin": noise(MIB // 4, n) for n in range(8)}
    answer = hub.answer
    hub.answer = lambda request: answer(
        replace(request, path=re.sub(r"fork\d+", "model", request.path))
    )
    agent = Agent(wc, tmp / "cache", "--cache-size", "1M").start()
    asked = [(fork, f"{number}.bin") for number in range(8) for fork in (0, 1)]
    for fork, name in [*asked, *((fork, "LICENSE") for fork in range(2, 40))]:
        for path in ("LICENSE", name):
            assert agent.get(f"/org/fork{fork}/resolve/main/{path}").read() == hub.files[path]
        assert agent.disk_use() <= MIB


def test_a_branch_stays_at_a_pinned_commit_and_never_goes_back(wc, tmp, hub):
    agent = Agent(wc, tmp / "cache").start()
    main = agent.folder / REPOSITORY / "refs/main"
    agent.cache("pin", MODEL).ends(0)
    hub.move({"config.json": b"[1]"})
    passed_over = hub.commit, hub.files
    agent.get("/api/models/org/model").read()
    hub.move({"config.json": b"[2]"})
    assert agent.get("/org/model/resolve/main/config.json").read() == b"[2]"
    assert main.read_text() == COMMIT
    agent.cache("pin", MODEL).ends(0)
    newest, (hub.commit, hub.files) = hub.commit, passed_over
    agent.cache("pin", f"{MODEL}@{hub.commit}").ends(0)
    assert main.read_text() == newest


def test_writing_to_a_pulled_file_leaves_the_cache_alone(wc, tmp, hub):
    agent = Agent(wc, tmp / "cache").start()
    agent.pull(tmp / "first").ends(0)
    with (tmp / "first/sub/weights.bin").open("r+b") as file:
        file.write(b"changed")
    assert provenance(agent.pull(tmp / "second")) == (0, 0, SIZE)
    assert contents(tmp / "second") == FILES


def test_a_killed_fetch_goes_on_from_what_had_come(wc, tmp, hub):
    hub.held_back_from = 2 * MIB
    agent = Agent(wc, tmp / "cache").start()
    agent.cache("warm", MODEL)
    wait_until(lambda: agent.fetched("origin") >= 2 * MIB)
    (part,) = wait_until(lambda: list(agent.folder.glob(f"objects/*-{4 * MIB}.part")))
    wait_until(lambda: part.read_bytes()[: 2 * MIB] == FILES["sub/weights.bin"][: 2 * MIB])
    agent.kill()
    # As after a power cut, one chunk has its digest and not its bytes.
    with part.open("r+b") as file:
        file.write(bytes(KIB))
    hub.flowing.set()
    origin, _, cache = provenance(agent.start().pull(tmp / "dst"))
    assert origin >= 128 * KIB
    assert cache >= MIB
    assert contents(tmp / "dst") == FILES


@pytest.mark.parametrize("change", range(4, 44, 4))
def test_a_kill_at_any_change_leaves_a_cache_that_works(wc, tmp, hub, change):
    hub.files["sub/weights.bin"] = noise(300 * KIB)
    agent = Agent(wc, tmp / "cache")
    place = ["--cache", agent.folder, "--listen", agent.via]
    doomed = wc.start("agent", *place, env=faults(kill=change))
    wait_until(lambda: "serving" in doomed.err or doomed.process.poll())
    agent.cache("pin", MODEL).wait()
    doomed.close()
    pull = agent.start().pull(tmp / "dst").ends(0)
    assert "warning" not in pull.err + agent.member.err
    assert contents(tmp / "dst") == hub.files
    assert contents(agent.folder / REPOSITORY / "snapshots" / COMMIT) == hub.files


def flip_a_bit(path):
    path.chmod(0o644)
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        byte = file.read(1)[0]
        file.seek(-1, os.SEEK_CUR)
        file.write(bytes([byte ^ 1]))
    path.chmod(0o444)


ROT = {
    "a bit": flip_a_bit,
    "its digest": lambda path: flip_a_bit(path.with_suffix(".digests")),
    "its end": lambda path: (path.chmod(0o644), os.truncate(path, MIB), path.chmod(0o444)),
    "its record": lambda path: path.with_suffix(".digests").unlink(),
}


@pytest.mark.parametrize("harm", ROT)
@pytest.mark.parametrize("asker", ["the same node", "a peer"])
def test_a_rotten_file_is_fetched_again(wc, tmp, hub, harm, asker):
    agents = start_cluster(wc, tmp, 2 if asker == "a peer" else 1)
    agents[0].cache("warm", MODEL).ends(0)
    ROT[harm](max(agents[0].objects(), key=os.path.getsize))
    assert "without the agent" not in agents[-1].pull(tmp / "dst").ends(0).err
    assert contents(tmp / "dst") == FILES
    agents[0].cache("warm", MODEL).ends(0)
    assert contents(agents[0].folder / REPOSITORY / "snapshots" / COMMIT) == FILES
    assert agents[0].metric("damaged_total") == 1


def test_a_folder_that_is_not_for_this_agent_is_left_alone(wc, tmp):
    def refused(folder, *phrases):
        before = contents(folder)
        wc.start("agent", "--cache", folder, "--listen", "127.0.0.1:0").ends(1, folder, *phrases)
        assert contents(folder) == before

    refused(Agent(wc, tmp / "used").start().folder, "another agent is using this cache")
    refused(write_tree(tmp / "home", {"hub/mine": b"1"}), "no cache of weightcast, and holds hub")
    refused(write_tree(tmp / "later", {"weightcast-cache-v2": b""}), "format version 2")


def test_a_cache_of_format_version_1_opens_whole(wc, tmp, hub):
    """It has a pinned model, and the first half of another revision's weights."""
    kept = CHECKOUT / "tests/formats/cache-v1"
    agent = Agent(wc, shutil.copytree(kept, tmp / "cache", symlinks=True)).start()
    old = {"config.json": b"{}", "empty": b"", "sub/weights.bin": bytes(range(256)) * 1025}
    hub.script = lambda request, reply: Reply(503)
    pull = agent.pull(tmp / "dst", source=f"{MODEL}@feature/x")
    assert provenance(pull) == (0, 0, sum(map(len, old.values())))
    assert contents(tmp / "dst") == old
    assert [held["revision"] for held in agent.held() if held["pinned"]] == [COMMIT]

    hub.script = lambda request, reply: None
    hub.move({"sub/weights.bin": bytes(range(128)) * 8192})
    agent.kill()
    assert provenance(agent.start().pull(tmp / "new")) == (MIB // 2, 0, MIB // 2 + 2)
    assert contents(tmp / "new") == hub.files


def test_only_its_own_user_reads_what_is_not_public(wc, tmp, hub):
    hub.facts["gated"], hub.token = "manual", "hf_secret"
    agent = Agent(wc, tmp / "cache").start()
    agent.cache("warm", MODEL, env={"HF_TOKEN": hub.token}).ends(0)
    for folder in ("objects", "sources", REPOSITORY):
        assert stat.S_IMODE((agent.folder / folder).stat().st_mode) == 0o700
