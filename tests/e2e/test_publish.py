"""The commands `publish` and `subscribe`."""

import json
import os
import shutil
import signal

import pytest
from harness import MIB, contents, safetensors, stepped, wait_until, weights, write_tree

WEIGHTS = weights(2 * MIB)


def checkpoint(step):
    model = safetensors({"w": stepped(WEIGHTS, seed=step)}, step=str(step))
    return {"model.safetensors": model, "config.json": b"{}"}


def point(link, target):
    link.with_name("new").symlink_to(target)
    link.with_name("new").rename(link)


def await_version(folder, version):
    wait_until(lambda: (folder / "latest").resolve() == folder / str(version))
    return contents(folder / "latest")


def test_each_checkpoint_that_a_link_points_at_arrives(wc, tmp):
    publisher = wc.start("publish", tmp / "latest", "--port", wc.port)
    record = 'echo "$WEIGHTCAST_VERSION $WEIGHTCAST_PATH $1"'
    folders = [tmp / "a b", tmp / "$(c)"]
    subscribers = [
        wc.start(
            "subscribe",
            f"127.0.0.{node}:{wc.port}",
            folder,
            "--keep",
            2,
            "--",
            "sh",
            "-c",
            record,
            "sh",
            "--keep",
        )
        for node, folder in enumerate(folders, 1)
    ]
    for step in (10, 20, 30):
        point(tmp / "latest", write_tree(tmp / f"step-{step}", checkpoint(step)))
        assert [await_version(folder, step) for folder in folders] == [checkpoint(step)] * 2
    status = wc.run("status", f"127.0.0.1:{wc.port}", "--json").report
    assert status["wire_bytes_sent"] < 1.6 * len(WEIGHTS)
    assert status["port"] in [
        json.loads(line).get("port") for line in wc.run("status", "--json").out.splitlines()
    ]

    publisher.signal(signal.SIGTERM)
    publisher.ends(0, f"version 30: {tmp}/step-30")
    for subscriber, folder in zip(subscribers, folders, strict=True):
        subscriber.ends(0, "the publisher has ended")
        assert subscriber.out == "".join(f"{n} {folder}/{n} --keep\n" for n in (10, 20, 30))
        assert {name for name in os.listdir(folder) if name[0] != "."} == {"20", "30", "latest"}


def test_a_folder_of_steps_gives_the_highest_once_it_is_whole(wc, tmp):
    write_tree(tmp / "48211/checkpoint-9", checkpoint(9))
    write_tree(tmp / "48211", {"README.md": b"", "runs/events": b""})
    publisher = wc.start("publish", tmp / "48211", "--port", wc.port, "--settle", 0.1)
    wc.start("subscribe", f"localhost:{wc.port}", tmp / "dst")
    assert await_version(tmp / "dst", 9) == checkpoint(9)
    write_tree(
        tmp / "48211/checkpoint-10", {"model.safetensors": checkpoint(10)["model.safetensors"][:-9]}
    )
    wait_until(lambda: "not published" in publisher.err)
    shutil.rmtree(tmp / "48211/checkpoint-10")
    write_tree(tmp / "whole", checkpoint(10)).rename(tmp / "48211/checkpoint-10")
    assert await_version(tmp / "dst", 10) == checkpoint(10)


def test_a_folder_whose_files_are_replaced_and_a_publisher_that_is_killed(wc, tmp):
    parts = {"text_encoder_2/config.json": b"{}"}
    command = [
        "publish",
        write_tree(tmp / "model", checkpoint(1) | parts),
        "--port",
        wc.port,
        "--settle",
        0.1,
    ]
    publisher = wc.start(*command)
    subscriber = wc.start("subscribe", f"localhost:{wc.port}", tmp / "dst", "--", "false")
    assert await_version(tmp / "dst", 1) == checkpoint(1) | parts
    write_tree(tmp / "model", {"model.safetensors": checkpoint(2)["model.safetensors"]})
    assert await_version(tmp / "dst", 2) == checkpoint(2) | parts

    publisher.close()
    (tmp / "model/config.json").unlink()
    wc.start(*command)
    assert await_version(tmp / "dst", 1) == contents(tmp / "model")
    for words in (
        "was lost",
        "another publisher has started",
        "false ended with status 1 for version 2",
    ):
        assert words in subscriber.err
    subscriber.signal(signal.SIGTERM)
    subscriber.ends(0)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["subscribe", "localhost:1", "dst", "--"], 2, "there is no command after '--'"),
        (["subscribe", "http://trainer", "dst"], 2, "http://trainer"),
        (
            ["subscribe", "localhost:1", "/dev/null/dst"],
            1,
            "/dev/null/dst: cannot create this folder",
        ),
        (
            ["subscribe", "127.0.0.1:1", "dst", "--join-timeout", 0.2],
            1,
            "no publisher is connected",
        ),
        (["publish", "dst", "--port", "eighty"], 2, "--port: 'eighty' is not an IP address"),
    ],
)
def test_mistakes_are_named(wc, tmp, arguments, status, words):
    wc.start(*arguments, cwd=tmp).ends(status, words)


def test_a_number_that_comes_again_replaces_its_folder(wc, tmp):
    subscriber = wc.start("subscribe", f"localhost:{wc.port}", tmp / "dst", "--keep", 1)
    for run in (1, 2):
        point(tmp / "latest", write_tree(tmp / f"run {run}/7", checkpoint(run)))
        publisher = wc.start("publish", tmp / "latest", "--port", wc.port)
        wait_until(lambda run=run: subscriber.err.count("version 7:") == run)
        assert await_version(tmp / "dst", 7) == checkpoint(run)
        publisher.close()
    assert sorted(os.listdir(tmp / "dst")) == [".latest.history", "7", "latest"]


def test_a_command_that_is_not_there_ends_the_subscriber(wc, tmp):
    point(tmp / "latest", write_tree(tmp / "model", checkpoint(1)))
    wc.start("publish", tmp / "latest", "--port", wc.port)
    wc.start("subscribe", f"localhost:{wc.port}", tmp / "dst", "--", "./relod").ends(
        1, "./relod: cannot run"
    )
