"""--keep removes old versions, and nothing else."""

import os
import shutil

import pytest
from harness import CHECKOUT, MIB, all_end, contents, noise, staged_bytes, wait_until, write_tree


def publish(wc, tmp, step, *flags):
    """From n0 to n1, each with a link of its own."""
    source = write_tree(tmp / f"n0/step-{step}", {"weights": noise(5000, step), "logs/loss": b"1"})
    members = []
    for rank in range(2):
        link = tmp / f"n{rank}/latest"
        words = [source, tmp / f"n{rank}/step-{step}", "--reuse", link, "--link", link]
        members.append(wc.rank(rank, 2, "broadcast", *words, *flags))
    all_end(members)
    return members


def folders(node):
    return sorted(path.name for path in node.iterdir() if path.is_dir() and not path.is_symlink())


@pytest.mark.parametrize("keep", [1, 3])
def test_a_loop_leaves_the_newest(wc, tmp, keep):
    for step in range(8, 13):
        publish(wc, tmp, step, "--keep", keep)
    for node in tmp / "n0", tmp / "n1":
        assert folders(node) == [f"step-{step}" for step in range(13 - keep, 13)]
        assert contents(node / "latest/") == contents(tmp / "n0/step-12")


def test_folders_from_before_the_first_keep_go_too_but_none_linked_by_hand(wc, tmp):
    (write_tree(tmp / "n1/by-hand", {"weights": b"mine"}).parent / "latest").symlink_to("by-hand")
    write_tree(tmp / "n1/step-0", {"weights": b"never linked"})
    publish(wc, tmp, 1)
    publish(wc, tmp, 2)
    publish(wc, tmp, 3, "--keep", 1)
    assert folders(tmp / "n1") == ["by-hand", "step-0", "step-3"]


def test_the_same_step_again_counts_once_and_a_dry_run_not_at_all(wc, tmp):
    for step in (1, 2, 2):
        publish(wc, tmp, step, "--keep", 2)
    publish(wc, tmp, 3, "--keep", 1, "--dry-run")
    assert folders(tmp / "n1") == ["step-1", "step-2"]


def test_a_folder_that_someone_has_added_to_is_spared(wc, tmp):
    publish(wc, tmp, 1)
    (tmp / "n1/step-1/logs/my notes").write_text("keep me")
    publish(wc, tmp, 2, "--keep", 1)[1].ends(0, "step-1 alone", "changed")
    assert folders(tmp / "n1") == ["step-1", "step-2"]


def test_a_source_of_which_only_a_part_was_sent_is_spared(wc, tmp):
    publish(wc, tmp, 1, "--keep", 1, "--exclude", "logs")[0].ends(0, "never remove", "step-1")
    publish(wc, tmp, 2, "--keep", 1)
    assert (folders(tmp / "n0"), folders(tmp / "n1")) == (["step-1", "step-2"], ["step-2"])


def test_what_a_link_in_the_source_adds_does_not_make_up_for_what_was_left_out(wc, tmp):
    shared = write_tree(tmp / "shared", dict.fromkeys("abcde", b"x"))
    (write_tree(tmp / "n0/step-1", {"optimizer": b"only here"}) / "tokenizer").symlink_to(shared)
    publish(wc, tmp, 1, "--exclude", "optimizer")
    publish(wc, tmp, 2, "--keep", 1)
    assert (tmp / "n0/step-1/optimizer").exists()


def test_a_folder_that_a_kept_one_links_into_waits(wc, tmp):
    write_tree(tmp / "n0/step-1", {"tokenizer": b"words"})
    for step in (1, 2, 3):
        if step > 1:
            (tmp / f"n0/step-{step}").mkdir()
            (tmp / f"n0/step-{step}/tokenizer").symlink_to(f"../step-{step - 1}/tokenizer")
        publish(wc, tmp, step, "--keep", 1)
    assert (tmp / "n0/latest/tokenizer").read_bytes() == b"words"
    assert folders(tmp / "n1") == ["step-3"]
    publish(wc, tmp, 4, "--keep", 1)
    assert folders(tmp / "n0") == ["step-4"]


def test_a_folder_inside_the_newest_stays(wc, tmp, model):
    flags = ["--alone", "--link", tmp / "latest", "--keep", 1]
    wc.run("broadcast", model / "weights", tmp / "copy/weights", *flags)
    wc.run("broadcast", model, tmp / "copy", *flags)
    assert contents(tmp / "copy") == contents(model)


def test_a_file_that_lost_a_conflict_stays(wc, tmp):
    for step in (1, 2):
        members = []
        for rank in range(2):
            own = write_tree(tmp / f"n{rank}/step-{step}", {"state": b"%d" % rank})
            flags = ["--on-conflict", "first", "--link", own.parent / "latest", "--keep", 1]
            members.append(wc.rank(rank, 2, "all-gather", own, *flags))
        all_end(members)
    assert (folders(tmp / "n0"), folders(tmp / "n1")) == (["step-2"], ["step-1", "step-2"])


def test_the_base_of_another_transfer_waits_until_that_has_ended(wc, tmp):
    publish(wc, tmp, 1)
    large = write_tree(tmp / "large", {"weights": noise(64 * MIB)})
    words = [large, tmp / "other/copy", "--alone", "--reuse", tmp / "n1/latest"]
    running = wc.start("pull", *words, "--limit-rate", "256K")
    wait_until(lambda: staged_bytes(tmp / "other") > 0)
    publish(wc, tmp, 2, "--keep", 1)
    assert folders(tmp / "n1") == ["step-1", "step-2"]
    running.close()
    publish(wc, tmp, 3, "--keep", 1)
    assert folders(tmp / "n1") == ["step-3"]


def test_members_that_were_started_keep_as_many(wc, tmp, model):
    for step in range(3):
        links = ["--link", tmp / "latest", "--reuse", tmp / "latest", "--keep", 2]
        wc.run("broadcast", model, tmp / f"step-{step}", "--local", 3, *links)
    assert [folders(tmp / f"step-{step}") for step in range(3)] == [
        [],
        ["0", "1", "2"],
        ["0", "1", "2"],
    ]


def test_a_damaged_history_removes_nothing_and_says_so(wc, tmp):
    publish(wc, tmp, 1)
    (tmp / "n1/.latest.history").write_bytes(b"\x01\xff")
    publish(wc, tmp, 2, "--keep", 1)[1].ends(0, ".latest.history", "damaged")
    assert folders(tmp / "n1") == ["step-1", "step-2"]


def test_a_history_of_version_1_still_counts(wc, tmp):
    old = write_tree(tmp / "n1/step-1", {"weights": b"old"})
    os.utime(old / "weights", (1_700_000_000, 1_700_000_000))
    shutil.copy(CHECKOUT / "tests/formats/link-history-v1", tmp / "n1/.latest.history")
    publish(wc, tmp, 2, "--keep", 1)
    assert folders(tmp / "n1") == ["step-2"]


@pytest.mark.parametrize(
    ("flags", "phrase"), [(["--keep", 2], "needs --link"), (["--keep", 0, "--link", "x"], "--keep")]
)
def test_wrong_usage(wc, tmp, model, flags, phrase):
    wc.start("broadcast", model, tmp / "copy", "--alone", *flags).ends(2, phrase)
