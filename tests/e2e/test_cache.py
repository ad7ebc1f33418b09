"""Pulls through agents that share their downloads."""

import signal

import pytest
from agents import MODEL, Agent, GatedHub, await_cluster, provenance, start_cluster
from harness import MIB, contents, free_port, noise, safetensors, stepped, wait_until, weights
from origins import COMMIT, S3, Reply, Web, file_reply

FILES = {"config.json": b"{}", "empty": b"", "sub/weights.bin": noise(12 * MIB + 1)}
SIZE = sum(map(len, FILES.values()))


@pytest.fixture
def hub(wc, serve):
    hub = serve(GatedHub, FILES, serve(Web))
    wc.environment |= hub.environment
    return hub


def begin_midway(hub, agents, tmp):
    """Returns their pulls, once each agent has what the Hub does not hold back."""
    hub.held_back_from = 6 * MIB
    pulls = [agent.pull(tmp / f"dst{agent.port}") for agent in agents]
    for agent in agents:
        wait_until(lambda: agent.fetched("origin") + agent.fetched("peers") >= 6 * MIB)  # noqa: B023
    return pulls


def test_the_origin_is_read_once_whenever_a_node_asks(wc, tmp, hub):
    agents = start_cluster(wc, tmp, 5)
    pulls = begin_midway(hub, agents[:3], tmp)
    pulls += begin_midway(hub, agents[3:4], tmp)
    hub.flowing.set()
    shares = [provenance(pull) for pull in pulls]
    assert [sum(share) for share in shares] == [SIZE] * 4
    assert sum(origin for origin, _, _ in shares) == SIZE

    late = agents[4].pull(tmp / f"dst{agents[4].port}")
    assert provenance(late) == (0, SIZE, 0)
    assert "0 B from the origin, 12.0 MiB from peers, 0 B from this node" in late.err
    assert provenance(agents[4].pull(tmp / "again")) == (0, 0, SIZE)
    assert sum(agent.fetched("origin") for agent in agents) == SIZE
    assert all(contents(tmp / f"dst{agent.port}") == FILES for agent in agents)
    assert agents[4].metric('served_bytes_total{from="cache"}') == SIZE
    assert (agents[4].metric("hits_total"), agents[4].metric("misses_total")) == (2, 2)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize("role", ["tracker", "reader of the origin"])
def test_losing_an_agent_costs_only_time(wc, tmp, hub, role, how):
    agents = start_cluster(wc, tmp, 3)
    agents.sort(key=lambda agent: agent.metric("tracker") == (role != "tracker"))
    pulls = begin_midway(hub, agents[:1], tmp) + begin_midway(hub, agents[1:], tmp)
    pulls[0].close()
    agents[0].member.signal(how)
    hub.flowing.set()
    for agent, pull in zip(agents[1:], pulls[1:], strict=True):
        assert "without the agent" not in pull.ends(0).err
        assert contents(tmp / f"dst{agent.port}") == FILES
    # Both go on from what had come, and may each read the rest if they miss each other.
    assert all(agent.fetched("origin") <= SIZE - 6 * MIB for agent in agents[1:])


def test_a_pull_goes_to_the_origin_if_its_agent_is_down(wc, tmp, hub):
    agent = Agent(wc, tmp / "cache")
    pull = agent.pull(tmp / "first")
    assert provenance(pull) == (SIZE, 0, 0)
    assert f"going to the origin, without the agent at {agent.via}" in pull.err

    (pull,) = begin_midway(hub, [agent.start()], tmp)
    agent.kill()
    hub.flowing.set()
    pull.ends(0, "going to the origin")
    assert contents(tmp / "first") == contents(tmp / f"dst{agent.port}") == FILES


def test_a_pull_with_no_way_to_the_origin_waits_for_its_agent(wc, tmp, hub):
    agent = Agent(wc, tmp / "cache").start()
    hub.held_back_from = 6 * MIB
    pull = agent.pull(tmp / "dst", env={"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}"})
    wait_until(lambda: agent.metric('served_bytes_total{from="origin"}') > MIB)
    agent.kill()
    wait_until(lambda: "going to the origin" in pull.err)
    hub.flowing.set()
    agent.start()
    pull.ends(0)
    assert contents(tmp / "dst") == FILES


def test_an_agent_that_comes_back_elsewhere_still_serves_its_peers(wc, tmp, hub):
    first, second = start_cluster(wc, tmp, 2)
    first.pull(tmp / "first").ends(0)
    first.kill()
    moved = Agent(wc, first.folder, "--peers", second.via).start()
    await_cluster([moved, second])
    assert provenance(second.pull(tmp / "second")) == (0, SIZE, 0)


def test_a_new_revision_comes_as_a_delta_and_shares_its_other_files(wc, tmp, hub):
    old = weights(8 * MIB)
    hub.files["model.bin"] = safetensors({"w": old})
    first, second = start_cluster(wc, tmp, 2)
    for agent in (first, second):
        agent.cache("warm", MODEL).ends(0)
    before = second.metric('peer_wire_bytes_total{direction="received"}')
    # A longer header moves the tensor.
    hub.move({"model.bin": safetensors({"w": stepped(old)}, step="2")})
    changed = len(hub.files["model.bin"])

    assert provenance(first.pull(tmp / "first")) == (changed, 0, SIZE)
    assert provenance(second.pull(tmp / "second")) == (0, changed, SIZE)
    assert second.metric('peer_wire_bytes_total{direction="received"}') - before < changed / 20
    assert contents(tmp / "second") == hub.files


def test_weights_travel_compressed_between_agents(wc, tmp, hub):
    hub.files = {"model.bin": weights(4 * MIB)}
    first, second = start_cluster(wc, tmp, 2, "--compress", "always", "--tls")
    first.pull(tmp / "first").ends(0)
    second.pull(tmp / "second").ends(0)
    assert second.metric('peer_wire_bytes_total{direction="received"}') < 3 * MIB
    assert contents(tmp / "second") == hub.files


def test_a_replaced_object_is_fetched_anew(wc, tmp, serve):
    s3 = serve(S3, {"m/a": noise(MIB), "m/b": noise(MIB, 1)})
    wc.environment |= s3.environment
    agent = Agent(wc, tmp / "cache", "--allow", "s3://bucket/m").start()
    assert provenance(agent.pull(tmp / "1", source="s3://bucket/m")) == (2 * MIB, 0, 0)
    s3.files["m/b"] = noise(MIB, 2)
    assert provenance(agent.pull(tmp / "2", source="s3://bucket/m/")) == (MIB, 0, MIB)
    assert contents(tmp / "2") == {"a": noise(MIB), "b": noise(MIB, 2)}

    other = serve(S3, {"m/a": b"another store's"})
    agent.pull(tmp / "3", source="s3://bucket/m", env=other.environment).ends(0, s3.url, other.url)
    assert contents(tmp / "3") == {"a": b"another store's"}


def test_a_file_without_a_validator_is_not_cached(wc, tmp, serve):
    web = serve(Web)
    web.answer = lambda request: Reply(200, b"today's")
    agent = Agent(wc, tmp / "cache", "--allow", web.url).start()
    agent.pull(tmp / "dst", source=f"{web.url}/news").ends(0, "neither an ETag nor a date")
    assert contents(tmp / "dst") == {"news": b"today's"}
    assert not agent.objects()


def test_with_the_hub_down_a_branch_is_served_with_a_warning(wc, tmp, hub):
    agent = Agent(wc, tmp / "cache").start()
    agent.pull(tmp / "first").ends(0)
    agent.kill()
    hub.script = lambda request, reply: Reply(503)
    pull = agent.start().pull(tmp / "second")
    pull.ends(0, f"taking main of hf://org/model to be commit {COMMIT}")
    assert contents(tmp / "second") == FILES


def test_a_file_with_the_wrong_hash_is_neither_kept_nor_passed_on(wc, tmp, hub):
    hub.cdn.answer = lambda request: file_reply(request, noise(12 * MIB + 1, 1))
    agent = Agent(wc, tmp / "cache").start()
    agent.cache("warm", MODEL).ends(1, "sub/weights.bin", "does not have the hash")
    agent.pull(tmp / "dst").ends(1)
    assert not (tmp / "dst").exists()
    assert sorted(path.stat().st_size for path in agent.objects()) == [2]


def test_the_variable_and_the_other_options_of_a_pull_apply(wc, tmp, hub):
    agent = Agent(wc, tmp / "cache").start()
    env = {"WEIGHTCAST_VIA": agent.via}
    wc.run("pull", MODEL, tmp / "json", "--include", "*.json", env=env)
    assert contents(tmp / "json") == {"config.json": b"{}"}
    assert agent.fetched("origin") == 2
    wc.run("pull", f"{MODEL}@feature/x/sub", tmp / "sub", env=env)
    assert contents(tmp / "sub") == {"weights.bin": FILES["sub/weights.bin"]}
    assert provenance(wc.start("pull", MODEL, f"--hf-cache={tmp}/hf", "--json", env=env))[0] == 0
    assert contents(tmp / f"hf/models--org--model/snapshots/{COMMIT}") == FILES
    wc.run("pull", tmp / "json", tmp / "copy", env=env)
    agent.pull(tmp / "copy", source=tmp / "json").ends(2, "--via takes one source")


def test_a_group_pulls_through_the_agents_of_its_members(wc, tmp, hub):
    agents = start_cluster(wc, tmp, 2)
    envs = {rank: {"WEIGHTCAST_VIA": agent.via} for rank, agent in enumerate(agents)}
    for member in wc.pull([MODEL], [tmp / "n0", tmp / "n1"], envs=envs):
        assert "without the agent" not in member.ends(0).err
    assert contents(tmp / "n0") == contents(tmp / "n1") == FILES
    assert sum(agent.fetched("origin") for agent in agents) == SIZE


def test_many_small_files(wc, tmp, hub):
    hub.files = {f"data/{number}": noise(100 + number % 150, number % 150) for number in range(160)}
    first, second = start_cluster(wc, tmp, 2)
    first.pull(tmp / "first").ends(0)
    assert provenance(second.pull(tmp / "second"))[0] == 0
    assert contents(tmp / "first") == contents(tmp / "second") == hub.files
    assert len(second.objects()) == 150


def test_all_peers_are_managed_at_once(wc, tmp, hub):
    agents = start_cluster(wc, tmp, 3)
    reports = agents[0].cache("pin", MODEL, "--all-peers", "--json").ends(0).report["agents"]
    assert sum(report["bytes_from_origin"] for report in reports) == SIZE
    assert sum(report["bytes_from_peers"] for report in reports) == 2 * SIZE
    listed = agents[1].cache("list", "--all-peers").ends(0).out
    assert listed.count(f"  {MODEL}@{COMMIT[:12]}  3 of 3 files, 12.0 MiB, pinned\n") == 3
    agents[2].cache("remove", MODEL, "--all-peers").ends(1, "it is pinned")
    agents[2].cache("unpin", MODEL, "--all-peers").ends(0)
    agents[2].cache("remove", f"{MODEL}@{COMMIT[:12]}", "--all-peers").ends(0)
    assert not any(agent.held() or agent.objects() for agent in agents)


def test_peers_that_cannot_take_part_are_named(wc, tmp, hub):
    other = Agent(wc, tmp / "other").start(env={"WEIGHTCAST_TOKEN": "another"})
    plain = wc.agent(tmp)
    agent = Agent(wc, tmp / "cache", "--peers", f"{other.via},127.0.0.1:{plain.port}").start()
    wait_until(lambda: f"left out: {other.via}: the token" in agent.member.err)
    wait_until(lambda: f"left out: 127.0.0.1:{plain.port}: it keeps no cache" in agent.member.err)
    assert provenance(agent.pull(tmp / "dst")) == (SIZE, 0, 0)
    other.pull(tmp / "2").ends(0, "without the agent", "token")
    wc.run("pull", MODEL, tmp / "3", "--via", f"127.0.0.1:{plain.port}").ends(0, "keeps no cache")


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ("agent", "--export DIR or --cache DIR"),
        ("agent --export . --hub 0", "pass --cache DIR too"),
        ("agent --cache c --cache-size 0", "holds nothing"),
        ("agent --cache c --allow hf://org/*", "not the start of a source"),
        ("agent --cache c --allow /models", "not the start of a source"),
        ("cache warm", "needs a source"),
        ("cache remove org/model", "hf://ORG/REPO"),
        ("cache purge", "list|warm|pin|unpin|remove"),
        ("cache remove hf://org/model --include x", "only for warm and pin"),
    ],
)
def test_wrong_usage(wc, tmp, arguments, phrase):
    wc.start(*arguments.split(), cwd=tmp).ends(2, phrase)
