"""A Group whose members are late, frozen, dead or gone."""

import signal

import pytest
from harness import all_end, contents, wait_until

QUORUM = "min_members=2, allow_partial=True, peer_timeout=600"


def test_a_member_that_is_late_to_call_holds_nobody_up(ranks, tmp, model):
    script = f"""
    with weightcast.Group({QUORUM}) as group:
        if rank == 2:
            wait_until(Path("first is over").exists)
            with pytest.raises(weightcast.Error, match="rank 2, which had not made the call"):
                group.broadcast("model", "n2/first")
            Path("rank 2 is back").touch()
        else:
            report = group.broadcast("model", f"n{{rank}}/first")
            assert [node.rank for node in report.failed] == [2]
            Path("first is over").touch()
            wait_until(Path("rank 2 is back").exists)
        assert group.broadcast("model", f"n{{rank}}/second").ok
    """
    all_end(ranks(script))
    assert contents(tmp / "n1/first") == contents(tmp / "n2/second") == contents(model)
    assert not (tmp / "n2/first").exists()


@pytest.mark.parametrize("frozen", [0, 2])
def test_a_call_does_not_wait_out_a_frozen_member(ranks, tmp, model, frozen):
    script = f"""
    with weightcast.Group({QUORUM}, root=1) as group:
        group.broadcast("model", f"n{{rank}}/0")
        if rank == {frozen}:
            os.kill(os.getpid(), signal.SIGSTOP)
            for step in 1, 2:
                with pytest.raises(weightcast.Error):
                    group.broadcast("model", f"n{{rank}}/{{step}}")
            Path("it is back").touch()
        else:
            for step in 1, 2:
                report = group.broadcast("model", f"n{{rank}}/{{step}}")
                assert [node.rank for node in report.failed] == [{frozen}]
            Path(f"done-{{rank}}").touch()
            wait_until(Path("it is back").exists)
        assert group.broadcast("model", f"n{{rank}}/3").ok
    """
    members = ranks(script)
    wait_until(lambda: len(list(tmp.glob("done-*"))) == 2)
    members[frozen].signal(signal.SIGCONT)
    all_end(members)
    assert contents(tmp / f"n{2 - frozen}/2") == contents(tmp / f"n{frozen}/3") == contents(model)


@pytest.mark.parametrize(
    ("ending", "cause"),
    [("group.close()", "rank 0 has closed its group"), ("os._exit(0)", "rank 0 was lost")],
)
def test_a_group_goes_on_without_rank_0_and_says_how_it_went(ranks, tmp, model, ending, cause):
    script = f"""
    group = weightcast.Group(peer_timeout=2)
    group.pull("model", f"n{{rank}}/0")
    if rank == 0:
        wait_until(lambda: len(list(Path().glob("done-*"))) == 2)
        {ending}
        sys.exit()
    Path(f"done-{{rank}}").touch()
    for step in 1, 2:
        with pytest.raises(weightcast.PartialFailure, match="{cause}") as raised:
            group.pull("model", f"n{{rank}}/{{step}}")
        assert raised.value.report.coordinator != 0
    with pytest.raises(weightcast.Error, match="{cause}"):
        group.broadcast("model", f"n{{rank}}/3")
    """
    all_end(ranks(script))
    assert contents(tmp / "n1/2") == contents(tmp / "n2/2") == contents(model)
