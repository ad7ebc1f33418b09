"""Manifests and reports that are too large for rank 0 to send to each member."""

import pytest
from harness import all_end, contents, copies, noise, write_tree

FILES = {noise(100, seed).hex(): b"%d" % seed for seed in range(300)}


@pytest.mark.parametrize("flags", [[], ["--tls"]], ids=["plain", "tls"])
def test_every_member_gets_the_manifest_and_the_report(wc, tmp, flags):
    source = write_tree(tmp / "source", FILES)
    destinations = copies(tmp, 7)
    # The report of a dry run names every file on every member, and none exits 0 without it.
    members = wc.broadcast(source, destinations, "--dry-run", *flags)
    root = all_end(members)
    assert [len(changes) for changes in root.column("changes")[1:]] == [len(FILES)] * 7

    all_end(wc.broadcast(source, destinations, *flags))
    assert all(contents(destination) == FILES for destination in destinations)
