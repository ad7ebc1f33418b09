"""The status server, through its line protocol. tests/system has the command and real clients."""

import json
import signal
import socket

import pytest
from harness import (
    SLOWLY,
    all_end,
    connect,
    contents,
    free_port,
    noise,
    staged_bytes,
    wait_until,
)


def converse(port, request):
    with connect(port) as client:
        client.sendall(request)
        return client.makefile("rb").read().decode()


def report(port):
    return json.loads(converse(port, b"TIMEOUT 1.5\nSET FORMAT json\nSTATUS\n").split("\n")[2])


def start(wc, tmp, model, count, *flags, size=None):
    ports = [free_port() for _ in range(count)]
    members = [
        wc.rank(
            rank,
            size or count,
            "broadcast",
            model,
            tmp / f"n{rank}/dst",
            "--status-address",
            port,
            *flags,
        )
        for rank, port in enumerate(ports)
    ]
    return members, ports


@pytest.fixture
def running(wc, tmp, model):
    members, ports = start(wc, tmp, model, 5, "--limit-rate", "32K")
    wait_until(lambda: staged_bytes(tmp / "n4"))
    return members, ports


def test_the_line_protocol(running):
    request = (
        b"client protocol 2\r\nTimeout 0\nTIMEOUT -1\nfoo\x1b\nSET FORMAT text\nverbose status\nx"
    )
    lines = converse(running[1][3], request).splitlines()
    assert lines[:2] == ["SERVER PROTOCOL 2", "OK"]
    assert lines[2:5] == [
        "ERROR: Unknown command TIMEOUT -1",
        r"ERROR: Unknown command foo\x1b",
        "OK",
    ]
    assert "5 processes on 1 hosts: running" in lines[5]
    assert f"pid {running[0][2].process.pid}): transferring" in lines[8]
    assert "over tcp from" in lines[8]


def test_it_hangs_up_after_a_last_line_that_has_no_line_feed(running):
    for _ in range(20):
        with connect(running[1][0]) as client:
            client.settimeout(20)  # the server gives up on any client after 60 s
            client.sendall(b"timeout 1\nset format json")
            client.shutdown(socket.SHUT_WR)
            assert client.makefile("rb").read() == b"OK\nOK\n"


def test_a_healthy_group_has_no_remarks(running):
    status = wait_until(lambda: (found := report(running[1][2]))["round_trip_ms"] and found)
    assert (status["incomplete"], status["errors"], status["warnings"]) == (False, [], [])
    assert [member["pid"] for member in status["members"]] == [m.process.pid for m in running[0]]


@pytest.mark.parametrize("frozen", [[0], [3], [1, 3]])
def test_it_answers_while_others_are_frozen(running, frozen):
    members, ports = running
    for rank in frozen:
        members[rank].signal(signal.SIGSTOP)
    # Two frozen members cut rank 2 off, until the ring has reached past them.
    expected = [{"kind": "INCOMPLETE", "ranks": frozen, "text": "did not answer"}]
    wait_until(lambda: report(ports[2])["errors"] == expected)
    text = converse(ports[4], b"TIMEOUT 0.5\nSTATUS\n")
    assert "INCOMPLETE  rank" in text
    assert f"pid {members[frozen[0]].process.pid}" in text


def test_a_member_that_has_left_shows_as_dead(running):
    members, ports = running
    members[1].signal(signal.SIGTERM)
    members[1].ends(1, "told to leave")
    wait_until(lambda: "DEAD  rank 1" in converse(ports[3], b"TIMEOUT 0.5\nSTATUS\n"))
    assert report(ports[3])["members"][1]["phase"] == "dead"


def test_a_failed_member_shows_with_its_message(wc, tmp, model):
    (tmp / "n1").touch()
    _, ports = start(wc, tmp, model, 3, *SLOWLY)
    wait_until(lambda: staged_bytes(tmp / "n2"))
    error = wait_until(lambda: [e for e in report(ports[2])["errors"] if e["kind"] == "ERROR"])[0]
    assert (error["ranks"], "Not a directory" in error["text"]) == ([1], True)
    detail = wait_until(lambda: report(ports[2])["members"][1].get("error_detail"))
    assert (detail["code"], "Not a directory" in detail["cause"]) == ("destination", True)


def test_a_forming_group_says_who_it_waits_for(wc, tmp, model):
    _, ports = start(wc, tmp, model, 2, size=4)
    wait_until(
        lambda: "forming; waiting for rank 2, rank 3 to join" in converse(ports[0], b"STATUS\n")
    )


def test_monitor_tells_of_each_change(wc, tmp, model):
    members, ports = start(wc, tmp, model, 4, "--limit-rate", "32K", "--peer-timeout", 24)
    wait_until(lambda: staged_bytes(tmp / "n3"))
    with connect(ports[3]) as client, client.makefile("r") as lines:

        def hears(event):
            return any(
                line.startswith("rank 1 ") and line.endswith(f": {event}\n") for line in lines
            )

        client.sendall(b"MONITOR\n")
        assert lines.readline() == "OK\n"
        for fate, event in [
            (signal.SIGSTOP, "silent"),
            (signal.SIGCONT, "recovered"),
            (signal.SIGTERM, "dead"),
        ]:
            members[1].signal(fate)
            assert hears(event)
        wc.rank(1, 4, "broadcast", model, tmp / "n1/dst")
        assert hears("joined")


def test_abuse_of_the_port_costs_a_transfer_nothing(wc, tmp, model):
    members, ports = start(wc, tmp, model, 2, "--join-timeout", 600, size=3)
    silent = [connect(ports[1]) for _ in range(40)]
    assert converse(ports[1], b"x" * 5000) == "ERROR: A line is longer than 1024 bytes\n"
    with connect(ports[0]) as deaf:
        deaf.sendall(noise(100_000))
        all_end(
            [*members, wc.rank(2, 3, "broadcast", model, tmp / "n2", "--status-address", ports[0])]
        )
    for client in silent:
        client.close()
    assert contents(tmp / "n1/dst") == contents(model)


def test_asking_from_afar_needs_the_token(wc, running):
    address = f"127.0.0.1:{wc.port}"
    assert json.loads(wc.run("status", address, "--json").out)["processes"] == 5
    assert wc.start("status", address, env={"WEIGHTCAST_TOKEN": "guess"}).ends(1, "token").out == ""
    wc.start("status", f"127.0.0.1:{free_port()}").ends(1, "Connection refused")
