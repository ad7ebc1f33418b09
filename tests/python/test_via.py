from agents import MODEL, Agent, GatedHub
from harness import contents
from origins import Web

import weightcast


def test_a_pull_says_where_the_agent_had_its_bytes_from(wc, tmp, serve):
    wc.environment |= serve(GatedHub, {"config.json": b"{}"}, serve(Web)).environment
    agent = Agent(wc, tmp / "cache").start()
    options = {"via": agent.via, "token": wc.environment["WEIGHTCAST_TOKEN"], "alone": True}
    first, second = (weightcast.pull(MODEL, tmp / name, **options).nodes[0] for name in "12")
    assert (first.bytes_from_origin, first.bytes_from_peers, first.bytes_from_cache) == (2, 0, 0)
    assert (second.bytes_from_origin, second.bytes_from_cache) == (0, 2)
    assert contents(tmp / "2") == {"config.json": b"{}"}
