"""What web servers do to a pull."""

import base64
import dataclasses
import itertools
import threading
import time

import pytest
from harness import (
    MIB,
    PATIENCE,
    all_end,
    contents,
    copies,
    noise,
    staging_areas,
    wait_until,
    write_tree,
)
from origins import Reply, Web, file_reply

WEIGHTS = noise(3 * MIB + 5)
FILES = {"w.bin": WEIGHTS}


@pytest.fixture
def web(serve):
    return serve(Web, FILES)


def for_content(change, times=None):
    """A script that changes the replies that carry content, or only the first few."""
    count = itertools.count()
    return lambda request, reply: (
        not request.is_probe and (times is None or next(count) < times) and change(request, reply)
    )


def without(reply, header):
    return dataclasses.replace(
        reply, headers={k: v for k, v in reply.headers.items() if k != header}
    )


@pytest.mark.parametrize(
    "trouble",
    [
        lambda request, reply: Reply(429),
        lambda request, reply: Reply(503),
        lambda request, reply: Reply(500),
        lambda request, reply: Reply(408),
        lambda request, reply: dataclasses.replace(reply, cut_at=len(reply.body) // 2),
        lambda request, reply: dataclasses.replace(reply, cut_at=0),
    ],
)
def test_passing_trouble_is_outlasted(wc, tmp, web, trouble):
    web.script = for_content(trouble, times=4)
    all_end(wc.pull([f"{web.url}/w.bin"], copies(tmp, 2)))
    assert [contents(copy) for copy in copies(tmp, 2)] == [FILES] * 2


@pytest.mark.parametrize("header", [{"Retry-After": "1"}, {"RateLimit": '"resolvers";r=0;t=1'}])
def test_a_request_to_wait_is_honoured(wc, tmp, web, header):
    times = []

    def script(request, reply):
        times.append(time.monotonic())
        return Reply(429, headers=header) if len(times) == 1 else reply

    web.script = script
    wc.run("pull", f"{web.url}/w.bin", tmp / "dst")
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize(
    ("trouble", "phrase"),
    [
        (lambda request, reply: dataclasses.replace(reply, cut_at=10), "cut short"),
        (lambda request, reply: dataclasses.replace(reply, cut_at=10, chunked=True), "cut short"),
        (lambda request, reply: dataclasses.replace(reply, body=b"short"), "another range"),
        (lambda request, reply: without(reply, "Content-Range"), "another range"),
        (lambda request, reply: Reply(200, b"<html>Please log in</html>"), "26 bytes of a file"),
        (lambda request, reply: Reply(500), "HTTP 500"),
        (lambda request, reply: Reply(404), "no such file"),
        (lambda request, reply: Reply(302, headers={"Location": "/w.bin"}), "without end"),
        (lambda request, reply: Reply(302, headers={"Location": "file:///dev/zero"}), "HTTP 302"),
    ],
)
def test_a_short_or_wrong_reply_publishes_nothing(wc, tmp, web, trouble, phrase):
    web.script = for_content(trouble)
    wc.start("pull", f"{web.url}/w.bin", tmp / "dst", "--peer-timeout", 1).ends(1, "w.bin", phrase)
    assert not (tmp / "dst").exists()


def test_a_silent_server_ends_the_pull(wc, tmp, web):
    release = threading.Event()
    web.script = for_content(lambda request, reply: release.wait(PATIENCE) and reply)
    member = wc.start("pull", f"{web.url}/w.bin", tmp / "dst", "--peer-timeout", 1)
    member.ends(1, "nothing was heard")
    release.set()


@pytest.mark.parametrize("heeds_if_match", [True, False])
def test_an_object_replaced_midway_gives_no_mixture(wc, tmp, web, heeds_if_match):
    newer = noise(len(WEIGHTS), 1)

    def replace(request, reply):
        if not heeds_if_match:
            del request.headers["if-match"]
        return request.range[0] > MIB and file_reply(request, newer)

    web.script = for_content(replace)
    all_end(wc.pull([f"{web.url}/w.bin"], copies(tmp, 2)), 1, "w.bin", "changed")
    assert not any(copy.exists() for copy in copies(tmp, 2))
    assert not staging_areas(tmp)


@pytest.mark.parametrize(
    "script",
    [
        lambda request, reply: Reply(200, WEIGHTS),
        lambda request, reply: without(reply, "ETag"),
        lambda request, reply: Reply(200, WEIGHTS, chunked=True),
    ],
    ids=["no ranges", "no validator", "no length"],
)
def test_one_member_streams_what_cannot_be_split(wc, tmp, web, script):
    web.script = script
    all_end(wc.pull([f"{web.url}/w.bin"], copies(tmp, 3)))
    assert [contents(copy) for copy in copies(tmp, 3)] == [FILES] * 3
    assert len(web.requests()) == 2


def test_an_empty_file_and_an_encoded_name(wc, tmp, serve):
    web = serve(Web, {"a b%é": b""})
    wc.run("pull", f"{web.url}/a%20b%25%C3%A9", tmp / "dst", umask=0o027)
    assert contents(tmp / "dst") == web.files
    assert (tmp / "dst/a b%é").stat().st_mode & 0o777 == 0o640


def test_a_login_goes_to_its_own_site_and_nowhere_else(wc, tmp, web, serve):
    gate = serve(Web)
    gate.script = lambda request, reply: Reply(302, headers={"Location": f"{web.url}/w.bin"})
    url = gate.url.replace("//", "//user:p%40ssw0rd@") + "/w.bin?signature=s3cret"

    member = wc.run("pull", url, tmp / "dst", "--verbose", "--json")

    assert contents(tmp / "dst") == FILES
    basic = "Basic " + base64.b64encode(b"user:p@ssw0rd").decode()
    assert {request.headers["authorization"] for request in gate.requests()} == {basic}
    assert not any("authorization" in request.headers for request in web.requests())
    gate.script = lambda request, reply: Reply(403, b"p@ssw0rd s3cret")
    refused = wc.start("pull", url, tmp / "dst", "--verbose", "--json").ends(1, "denied")
    for secret in ("ssw0rd", "s3cret"):
        assert secret not in member.out + member.err + refused.out + refused.err


def test_the_proxy_variable_is_honoured(wc, tmp, web):
    wc.run("pull", "http://origin.invalid/w.bin", tmp / "dst", env={"http_proxy": web.url})
    assert contents(tmp / "dst") == FILES


def test_a_mirror_with_other_content_is_dropped(wc, tmp, web, serve):
    good = serve(Web, {"copy.bin": WEIGHTS})
    other = serve(Web, {"w.bin": WEIGHTS[:100] + noise(len(WEIGHTS) - 100, 1)})
    sources = [f"{web.url}/w.bin", f"{other.url}/w.bin", f"{good.url}/copy.bin"]
    wc.run("pull", *sources, tmp / "dst").ends(0, f"dropped {sources[1]}: it holds other content")
    assert contents(tmp / "dst") == FILES


@pytest.mark.parametrize("then", [WEIGHTS, noise(len(WEIGHTS), 1)], ids=["same", "replaced"])
def test_a_cut_stream_with_no_version_is_compared_from_its_start(wc, tmp, web, then):
    replies = iter([Reply(200, WEIGHTS), Reply(200, WEIGHTS, cut_at=MIB)])
    web.script = lambda request, reply: next(replies, Reply(200, then))
    member = wc.start("pull", f"{web.url}/w.bin", tmp / "dst").ends(0 if then == WEIGHTS else 1)
    assert contents(tmp / "dst") == (FILES if then == WEIGHTS else {}), member.err


def test_many_cut_connections_are_outlasted(wc, tmp, web):
    web.script = for_content(lambda request, reply: dataclasses.replace(reply, cut_at=0), times=6)
    wc.run("pull", f"{web.url}/w.bin", tmp / "dst", "--buffers", 1)
    assert contents(tmp / "dst") == FILES


def test_a_refusal_near_the_end_loses_nothing_that_arrived(wc, tmp, web):
    web.script = for_content(lambda request, reply: request.range[1] > 3 * MIB and Reply(404))
    command = ["pull", f"{web.url}/w.bin", tmp / "dst", "--buffers", 1, "--json"]
    first = wc.start(*command).ends(1).column("bytes_fetched")[0]
    web.script = lambda request, reply: reply
    assert first > 0
    assert wc.run(*command).column("bytes_fetched")[0] == len(WEIGHTS) - first


def test_a_member_that_is_told_to_wait_leaves_its_share_to_the_others(wc, tmp, web, serve):
    throttler = serve(Web)
    throttler.script = lambda request, reply: Reply(429, headers={"Retry-After": "600"})
    web.script = for_content(lambda request, reply: wait_until(lambda: throttler.log) and reply)
    envs = {1: {"http_proxy": throttler.url}}
    all_end(wc.pull([f"{web.url}/w.bin"], copies(tmp, 2), envs=envs))
    assert contents(copies(tmp, 2)[1]) == FILES


def test_a_member_that_is_told_to_wait_passes_on_a_lost_members_share(wc, tmp, web, serve):
    stalled, throttler = serve(Web), serve(Web)
    asked, lost = threading.Event(), threading.Event()
    stalled.script = lambda request, reply: asked.set() or (lost.wait(PATIENCE) and reply)
    throttler.script = lambda request, reply: Reply(429, headers={"Retry-After": "600"})
    web.script = for_content(lambda request, reply: lost.wait(PATIENCE) and reply)
    envs = {1: {"http_proxy": stalled.url}, 2: {"http_proxy": throttler.url}}
    folders = copies(tmp, 3)
    root, victim, heir = wc.pull([f"{web.url}/w.bin"], folders, "--peer-timeout", 4, envs=envs)
    wait_until(lambda: asked.is_set() and "trying again" in root.err)
    victim.process.kill()
    victim.wait()
    lost.set()
    all_end([root, heir], 3)
    assert contents(folders[2]) == FILES


def test_pulling_from_one_source_mends_what_its_mirror_got_wrong(wc, tmp, web, serve):
    unsampled = slice(MIB // 4, MIB + MIB // 4)
    wrong = WEIGHTS[: unsampled.start] + bytes(MIB) + WEIGHTS[unsampled.stop :]
    mirror = serve(Web, {"w.bin": wrong})
    web.script = lambda request, reply: request.range[1] - request.range[0] > 4096 and Reply(404)
    wc.run("pull", f"{web.url}/w.bin", f"{mirror.url}/w.bin", tmp / "dst")
    assert contents(tmp / "dst") == {"w.bin": wrong}
    web.script = lambda request, reply: reply
    wc.run("pull", f"{web.url}/w.bin", tmp / "dst")
    assert contents(tmp / "dst") == FILES


PAGE = b"\xef\xbb\xbf\n<!DOCTYPE html>\n<html><body>Please sign in</body></html>"


@pytest.mark.parametrize("ranges", [False, True])
@pytest.mark.parametrize(
    ("name", "content", "arrives"),
    [
        ("model.safetensors", PAGE, False),
        ("model.gguf", b"\n" * 600 + PAGE, False),
        ("model.pt", b"Please <a href=/login>sign in</a>", False),
        ("vocab.txt", PAGE, False),
        ("tokens.txt", b"<s>\n<pad>\n", True),
        ("index.html", PAGE, True),
        ("mislabelled.bin", b"<" + bytes(5000), True),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_web_page_is_not_stored_as_a_file(wc, tmp, serve, ranges, name, content, arrives):
    def as_html(request, reply):
        reply = reply if ranges else Reply(200, content)
        reply.headers["Content-Type"] = "text/html; charset=utf-8"
        return reply

    web = serve(Web, {name: content})
    web.script = as_html
    write_tree(tmp / "dst", {name: b"good"})
    member = wc.start("pull", f"{web.url}/{name}", tmp / "dst")
    member.ends(0) if arrives else member.ends(1, "web page", name)
    assert contents(tmp / "dst") == {name: content if arrives else b"good"}
