"""The agent as a Hugging Face endpoint, and what it will and will not fetch for whom."""

import hashlib
import json
from http.client import IncompleteRead

import pytest
from agents import MODEL, Agent, GatedHub, provenance, start_cluster
from harness import MIB, contents, faults, noise
from origins import COMMIT, Reply, Web, file_reply

WEIGHTS = noise(3 * MIB + 5)
FILES = {"config.json": b"{}", "empty": b"", "a/b c.txt": b"text", "a/d/weights.bin": WEIGHTS}
RESOLVE = "/org/model/resolve/main"
API = "/api/models/org/model"
TOKEN = "hf_verysecret"


@pytest.fixture
def hub(wc, serve):
    hub = serve(GatedHub, FILES, serve(Web))
    wc.environment |= hub.environment
    return hub


@pytest.fixture
def agent(wc, tmp, hub):
    return Agent(wc, tmp / "cache", "--verbose").start()


def error_of(response):
    return response.status, response.headers["X-Error-Code"]


def test_files_and_their_facts(agent, hub):
    for name, content in FILES.items():
        assert agent.get(f"{RESOLVE}/{name.replace(' ', '%20')}").read() == content
    head = agent.get(f"{RESOLVE}/a/d/weights.bin", method="HEAD", follow=False)
    assert head.headers["Location"] == f"/org/model/resolve/{COMMIT}/a/d/weights.bin"
    assert head.headers["X-Repo-Commit"] == COMMIT
    assert head.headers["X-Linked-Etag"] == f'"{hashlib.sha256(WEIGHTS).hexdigest()}"'
    assert head.headers["X-Linked-Size"] == str(len(WEIGHTS))
    assert agent.get(f"{RESOLVE}/a/d/weights.bin").read() == WEIGHTS
    assert agent.fetched("origin") == len(WEIGHTS) + 6


@pytest.mark.parametrize(
    ("header", "status", "part"),
    [
        ("bytes=200000-", 206, slice(200000, None)),
        ("bytes=5-131072", 206, slice(5, 131073)),
        ("bytes=-7", 206, slice(-7, None)),
        ("bytes=3-99999999", 206, slice(3, None)),
        ("bytes=99999999-", 416, slice(0)),
        ("bytes=0-1,5-6", 200, slice(None)),
    ],
    ids=str,
)
def test_ranges(agent, header, status, part):
    response = agent.get(f"{RESOLVE}/a/d/weights.bin", Range=header)
    assert (response.status, response.read()) == (status, WEIGHTS[part])


def test_the_api(agent, hub):
    def tree(rest):
        items = json.load(agent.get(f"{API}/tree/{rest}"))
        return sorted(item["path"] + "/" * (item["type"] == "directory") for item in items)

    assert json.load(agent.get(API))["sha"] == COMMIT
    assert json.load(agent.get(f"{API}/revision/refs%2Fpr%2F1"))["sha"] == COMMIT
    assert tree("main?recursive=True&expand=False") == sorted([*FILES, "a/", "a/d/"])
    assert tree("main") == ["a/", "config.json", "empty"]
    assert tree(f"{COMMIT}/a?recursive=false") == ["a/b c.txt", "a/d/"]
    assert error_of(agent.get(f"{API}/tree/main/missing")) == (404, "EntryNotFound")
    assert error_of(agent.get(f"{RESOLVE}/missing")) == (404, "EntryNotFound")
    assert error_of(agent.get(f"{API}/revision/missing")) == (404, "RevisionNotFound")
    assert error_of(agent.get("/org/missing/resolve/main/x")) == (401, "RepoNotFound")
    assert agent.get(f"{API}/commit/main", method="POST").status == 405
    hub.script = lambda request, reply: Reply(body=b"[1]") if "commits" in request.path else None
    assert agent.get(f"{API}/commits/main").read() == b"[1]"


def test_a_file_is_streamed_while_it_arrives(agent, hub):
    hub.held_back_from = MIB
    response = agent.get(f"{RESOLVE}/a/d/weights.bin")
    assert response.read(MIB) == WEIGHTS[:MIB]
    hub.flowing.set()
    assert response.read() == WEIGHTS[MIB:]


@pytest.mark.parametrize("size", ["1G", "1M"])
def test_a_wrong_file_is_never_given_whole(wc, tmp, hub, size):
    hub.cdn.answer = lambda request: file_reply(request, noise(len(WEIGHTS), 1))
    agent = Agent(wc, tmp / "cache", "--cache-size", size).start()
    response = agent.get(f"{RESOLVE}/a/d/weights.bin")
    if response.status != 502:
        with pytest.raises(IncompleteRead):
            response.read()
    # A client that resumes would otherwise keep the wrong start.
    hub.cdn.answer = lambda request: file_reply(request, WEIGHTS)
    resumed = agent.get(f"{RESOLVE}/a/d/weights.bin", Range=f"bytes={MIB}-")
    assert (resumed.status, resumed.read()) == (200, WEIGHTS)


def test_a_range_does_not_wait_for_all_that_is_before_it(agent, hub):
    deliver = hub.cdn.answer
    hub.cdn.answer = lambda request: (
        request.range[0] == len(WEIGHTS) - 3 or hub.flowing.wait(),
        deliver(request),
    )[1]
    assert agent.get(f"{RESOLVE}/a/d/weights.bin", Range="bytes=-3").read() == WEIGHTS[-3:]


def test_a_file_larger_than_the_cache_is_passed_on(wc, tmp, hub):
    agent = Agent(wc, tmp / "cache", "--cache-size", "1M").start()
    assert agent.get(f"{RESOLVE}/a/d/weights.bin").read() == WEIGHTS
    assert "a/d/weights.bin is passed on without being kept: it needs 3.01 MiB" in agent.member.err


def test_a_moved_branch_is_followed_at_once(agent, hub):
    assert agent.get(f"{RESOLVE}/config.json").read() == b"{}"
    hub.move({"config.json": b"[]"})
    assert agent.get(f"{RESOLVE}/config.json").read() == b"[]"


def test_with_the_hub_down_it_serves_what_is_public(agent, hub):
    agent.get(f"{RESOLVE}/config.json").read()
    agent.kill()
    hub.close()
    agent.start()
    redirect = agent.get(f"{RESOLVE}/config.json", follow=False)
    assert "stale" in redirect.headers["Warning"]
    assert agent.get(redirect.headers["Location"]).read() == b"{}"
    assert json.load(agent.get(f"{API}/revision/main?blobs=true"))["sha"] == COMMIT
    # A client would remember "not found".
    assert error_of(agent.get(f"{RESOLVE}/a/d/weights.bin")) == (502, None)
    assert error_of(agent.get("/org/other/resolve/main/x")) == (504, None)


@pytest.mark.parametrize("facts", [{"gated": "auto", "private": False}, {}], ids=["Hub", "mirror"])
def test_a_gated_file_needs_the_callers_own_token_cached_or_not(wc, tmp, hub, facts):
    hub.facts, hub.token = facts, TOKEN
    agent = Agent(wc, tmp / "cache").start(env={"HF_TOKEN": TOKEN})
    path = f"/org/model/resolve/{COMMIT}/a/d/weights.bin"
    entitled = {"Authorization": f"Bearer {TOKEN}"}
    for _ in range(2):
        assert error_of(agent.get(path)) == (401, "GatedRepo")
        assert error_of(agent.get(path, method="HEAD", Authorization="Bearer no"))[0] == 401
        assert agent.get(f"{API}/tree/main").status == 401
        assert agent.get(path, **entitled).read() == WEIGHTS
    hub.close()
    assert agent.get(path, **entitled).status == 504


@pytest.mark.parametrize("becomes", ["gated", "private"])
def test_a_repository_that_closes_stays_closed_with_the_hub_down(agent, hub, becomes):
    agent.get(f"{RESOLVE}/config.json").read()
    hub.facts["gated"], hub.token = "auto", TOKEN
    if becomes == "private":
        hub.script = lambda request, reply: Reply(401, headers={"X-Error-Code": "RepoNotFound"})
    assert agent.get(f"{RESOLVE}/config.json").status == 401
    assert agent.get(f"/org/model/resolve/{COMMIT}/config.json").status == 401
    hub.close()
    assert agent.get(f"/org/model/resolve/{COMMIT}/config.json").status == 504


def test_what_the_hub_says_to_one_token_holds_for_no_other(agent, hub):
    def refuse_tokens(status):
        hub.script = lambda request, _: "authorization" in request.headers and Reply(status)

    path, token = f"{RESOLVE}/config.json", {"Authorization": "Bearer other"}
    agent.get(path).read()
    refuse_tokens(403)
    assert agent.get(path, **token).status == 403
    assert (agent.folder / "hub/models--org--model").stat().st_mode & 0o005
    hub.facts["gated"], hub.token = "auto", TOKEN
    refuse_tokens(429)
    assert agent.get(path, **token).status == 503
    assert agent.get(path).status == 401


def test_a_mirrors_login_is_not_lent_to_strangers(wc, tmp, hub):
    mirror = {"HF_ENDPOINT": hub.url.replace("//", "//user:secret@")}
    agent = Agent(wc, tmp / "cache").start(env=mirror)
    assert agent.get(f"{RESOLVE}/config.json").read() == b"{}"
    hub.facts["gated"] = "auto"
    assert agent.get(f"{RESOLVE}/config.json").status == 401
    assert agent.get(f"{API}/commits/main").status == 401
    agent.cache("warm", MODEL).ends(0)


def test_a_token_is_not_stored_logged_or_passed_to_peers(wc, tmp, hub):
    hub.facts["gated"], hub.token = "auto", TOKEN
    first, second = start_cluster(wc, tmp, 2, "--verbose")
    second.kill()
    second.start(env=faults(record=tmp / "heard"))
    first.get(f"{RESOLVE}/a/d/weights.bin", Authorization=f"Bearer {TOKEN}").read()
    assert provenance(first.pull(tmp / "dst", env={"HF_TOKEN": TOKEN}))[2] == len(WEIGHTS)
    assert error_of(second.get(f"{RESOLVE}/a/d/weights.bin")) == (401, "GatedRepo")
    seen = [*contents(first.folder).values(), (tmp / "heard").read_bytes()]
    assert not any(TOKEN.encode() in text for text in seen)
    assert TOKEN not in first.member.err + second.member.err
    assert not any("authorization" in request.headers for request in hub.cdn.requests())


def test_the_agents_own_token_serves_only_callers_with_the_clusters(wc, tmp, hub):
    hub.facts["gated"], hub.token = "auto", TOKEN
    Agent(wc, tmp / "a").start(env={"HF_TOKEN": TOKEN}).pull(tmp / "dst").ends(0)
    unguarded = Agent(wc, tmp / "b", "--no-auth").start(env={"HF_TOKEN": TOKEN})
    unguarded.pull(tmp / "other").ends(1, "gated")


def test_only_what_is_allowed_is_fetched(wc, tmp, hub, serve):
    web, elsewhere = serve(Web, {"ok/a": b"a", "okay/a": b"no"}), serve(Web, {"a": b"no"})
    allowed = [
        "--allow",
        f"{web.url}/ok",
        "--allow",
        "hf://org/mod",
        "--allow",
        "hf://datasets/org",
    ]
    agent = Agent(wc, tmp / "cache", *allowed).start()
    agent.cache("warm", f"{web.url}/ok/a").ends(0)
    agent.cache("warm", "hf://datasets/org/model").ends(0)
    requests = len(web.log), len(hub.log)
    refused = [f"{web.url}/{path}/a" for path in ("okay", "ok/../okay", "ok/%2e%2e/okay")]
    for source in [*refused, f"{elsewhere.url}/a", MODEL, "s3://bucket/x"]:
        agent.cache("warm", source).ends(1, "may not fetch", "--allow")
    assert agent.get(f"{RESOLVE}/config.json").status == 403
    assert agent.get(f"{API}/commits/main").status == 403
    assert (len(web.log), len(hub.log)) == requests

    for target in (f"{elsewhere.url}/a", "/okay/a"):
        web.script = lambda request, reply: Reply(302, headers={"Location": target})  # noqa: B023
        agent.cache("warm", f"{web.url}/ok/moved").ends(1, "redirects to", "--allow")
    assert not elsewhere.log
    assert not web.requests("okay")
    hub.facts["id"] = "other/renamed"
    agent.cache("warm", "hf://datasets/org/model").ends(1, "other/renamed", "may not fetch")


def test_no_name_leads_out_of_the_cache(wc, tmp, hub, agent):
    paths = [f"{RESOLVE}/../x", f"{RESOLVE}/%2e%2e/x", "/org/model/resolve/..%2F..%2Fx/config.json"]
    paths += ["/../model/resolve/main/x", "/org%2F../model/resolve/main/x", f"{API}/../../whoami"]
    paths += [
        f"{RESOLVE}/a%00b",
        "/org/model@x/resolve/main/x",
        "//model/resolve/main/x",
        "/",
        "/api",
    ]
    assert [error_of(agent.get(path)) for path in paths] == [(404, None)] * len(paths)
    assert not hub.log

    hub.files["../../../../../escaped"] = b"{}"
    assert agent.get(f"{RESOLVE}/config.json").read() == b"{}"
    hub.move({})
    assert agent.get(f"{RESOLVE}/config.json").read() == b"{}"
    assert not list(tmp.rglob("escaped"))
