"""Publisher and Subscriber, in one process."""

import os
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
from harness import (
    MIB,
    PATIENCE,
    all_end,
    contents,
    safetensors,
    stepped,
    wait_until,
    weights,
    write_tree,
)
from live import SIZE, is_same, model_at, shared_memories

import weightcast
from weightcast._exact_version import ExactSubscriber


def sent_for(publisher, subscribers, *arguments):
    before = publisher.status().wire_bytes_sent
    publisher.publish(*arguments)
    publisher.wait(subscribers, PATIENCE)
    return publisher.status().wire_bytes_sent - before


def test_the_first_version_is_compressed_and_later_ones_are_deltas(fleet):
    subscriber = fleet.subscriber()
    assert subscriber.publisher_state == "awaited"
    publisher = fleet.publisher(compress="always")
    assert sent_for(publisher, 1, model_at(1), None, {"lr": "1e-6"}) < 0.75 * SIZE
    update = subscriber.next(PATIENCE)
    assert (update.version, update.metadata, update.restarted) == (1, {"lr": "1e-6"}, False)
    assert update.changed == ["layer.0", "layer.1", "frozen"]
    assert is_same(update.tensors, model_at(1))

    assert sent_for(publisher, 1, model_at(7), 7) < 0.02 * SIZE
    assert is_same(update.tensors, model_at(1))
    update = subscriber.next(PATIENCE)
    assert (update.version, update.metadata, update.changed) == (7, {}, ["layer.0", "layer.1"])
    assert is_same(update.tensors, model_at(7))
    assert subscriber.publisher_state == "connected"


@pytest.mark.parametrize("options", [{"tls": True}, {"no_auth": True}, {"streams": 3}])
def test_options_of_a_connection(fleet, options):
    publisher, subscribers = (
        fleet.publisher(**options),
        [fleet.subscriber(n, **options) for n in (1, 2)],
    )
    for step in (1, 2):
        publisher.publish(model_at(step))
        assert all(is_same(each.next(PATIENCE).tensors, model_at(step)) for each in subscribers)


def test_every_type_and_shape(fleet):
    kinds = (
        "bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 float32 float64 complex64"
    )
    square = np.arange(600 * 600, dtype=np.float32).reshape(600, 600)
    tensors = {kind: np.arange(7).astype(kind) for kind in kinds.split()} | {
        "transposed": square.T,
        "square": square,
        "every other": square[::2, ::-3],
        "broadcast": np.broadcast_to(np.arange(3), (4, 3)),
        "empty": np.zeros((0, 5), np.int8),
        "scalar": np.array(2.5),
        "../$(x)\0\n é": np.ones(1),
        "": np.ones(2),
    }
    fleet.publisher().publish(tensors | {"swapped": np.arange(3, dtype=">i4"), "bare": np.int8(3)})
    expected = tensors | {"swapped": np.arange(3, dtype="<i4"), "bare": np.array(3, np.int8)}
    assert is_same(fleet.subscriber().next(PATIENCE).tensors, expected)


def test_names_shapes_and_types_may_change(fleet):
    publisher, subscriber, model = fleet.publisher(), fleet.subscriber(), model_at(1)
    publisher.publish(model)
    subscriber.next(PATIENCE)
    later = {"new": np.ones(3), "layer.1": model["layer.1"], "layer.0": model["layer.0"].ravel()}
    assert sent_for(publisher, 1, later) < 0.01 * SIZE
    update = subscriber.next(PATIENCE)
    assert is_same(update.tensors, later)
    assert (update.changed, update.removed) == (["new", "layer.0"], ["frozen"])
    publisher.publish({})
    assert not subscriber.next(PATIENCE).tensors


@pytest.mark.parametrize("given_as", [dict, lambda tensors: iter(tensors.items())])
def test_tied_weights_travel_once(fleet, given_as):
    publisher, subscriber = fleet.publisher(compress="never"), fleet.subscriber()
    embedding = model_at(1)["layer.0"]
    tensors = {"embedding": embedding, "norm": np.ones(1), "head": embedding[:]}
    assert sent_for(publisher, 1, given_as(tensors)) == embedding.nbytes + 8
    got = subscriber.next(PATIENCE).tensors
    assert is_same(got, tensors)
    assert np.shares_memory(got["embedding"], got["head"])


def test_a_generator_may_give_every_tensor_the_same_memory(fleet):
    buffer = np.zeros(MIB, np.uint8)
    expected = {}

    def gather():
        for name, place in (("a", 0), ("b", -1), ("c", 0)):
            buffer[place] += 1
            expected[name] = buffer.copy()
            yield name, buffer

    fleet.publisher().publish(gather())
    assert is_same(fleet.subscriber().next(PATIENCE).tensors, expected)


def test_a_generator_needs_only_one_tensor_at_a_time(fleet):
    made = []

    def make():
        assert all(earlier() is None for earlier in made)
        made.append(weakref.ref(tensor := np.ones(1000)))
        return tensor

    fleet.publisher().publish((str(n), make()) for n in range(3))
    assert len(made) == 3


def test_one_that_is_behind_skips_to_the_newest(fleet):
    publisher, subscriber = fleet.publisher(), fleet.subscriber()
    publisher.publish(model_at(1))
    first = subscriber.next(PATIENCE)
    for step in range(2, 12):
        publisher.publish(model_at(step))
    publisher.wait(1, PATIENCE)
    assert is_same(first.tensors, model_at(1))
    newest = subscriber.next(PATIENCE)
    assert newest.version == 11
    with pytest.raises(weightcast.Error, match="no new version has come from 127") as raised:
        subscriber.next(0)
    assert raised.value.code == "timeout"
    assert is_same(newest.tensors, model_at(11))


def test_the_trainer_sends_each_version_once_and_nothing_to_a_late_one(fleet):
    publisher = fleet.publisher(compress="never")
    subscribers = [fleet.subscriber(node) for node in range(1, 5)]
    publisher.wait(4, PATIENCE)
    assert sent_for(publisher, 4, model_at(1)) < 2.5 * SIZE
    assert sent_for(publisher, 4, model_at(2)) < 0.03 * SIZE
    before = publisher.status().wire_bytes_sent
    subscribers.append(fleet.subscriber(5))
    assert all(is_same(each.next(PATIENCE).tensors, model_at(2)) for each in subscribers)
    assert publisher.status().wire_bytes_sent == before


def test_include_takes_only_those_tensors(fleet):
    publisher = fleet.publisher(compress="never")
    whole, part = fleet.subscriber(), fleet.subscriber(include=["*.1", "tied"])
    for step in (1, 2):
        model = model_at(step)
        publisher.publish(model | {"tied": model["frozen"]})
        update = part.next(PATIENCE)
        assert is_same(update.tensors, {"layer.1": model["layer.1"], "tied": model["frozen"]})
        assert len(whole.next(PATIENCE).tensors) == 4
    assert update.changed == ["layer.1"]
    publisher.wait(2, PATIENCE)
    assert min(each.wire_bytes_received for each in publisher.status().subscribers) < 0.6 * SIZE


def test_an_orderly_end_comes_after_the_last_version(fleet):
    subscriber = fleet.subscriber()
    with fleet.publisher() as publisher:
        publisher.wait(1, PATIENCE)
        publisher.publish(model_at(5), 5)
    assert [update.version for update in subscriber] == [5]
    assert subscriber.publisher_state == "closed"
    with pytest.raises(weightcast.UsageError, match="publisher cannot be used: it has been closed"):
        publisher.publish({})

    with fleet.publisher() as publisher:
        publisher.publish(model_at(2), 2)
        update = subscriber.next(PATIENCE)
    assert (update.version, update.restarted) == (2, True)
    with pytest.raises(weightcast.PublisherClosed):
        subscriber.next(PATIENCE)
    subscriber.close()
    assert is_same(update.tensors, model_at(2))


def test_a_busy_worker_gets_the_last_version_though_its_stream_has_ended(fleet):
    with fleet.publisher() as publisher:
        first = fleet.subscriber()
        publisher.wait(1, PATIENCE)
        busy = fleet.subscriber()
        publisher.publish(model_at(1))
        old = busy.next(PATIENCE)
        publisher.publish(model_at(2))
    assert [update.version for update in first] == [2]
    first.close()
    assert is_same(old.tensors, model_at(1))
    (update,) = busy
    assert is_same(update.tensors, model_at(2))


def test_closing_names_those_that_it_leaves_behind(fleet, caplog):
    publisher, _ = fleet.publisher(), fleet.subscriber(limit_rate="1K")
    publisher.wait(1, PATIENCE)
    publisher.publish(model_at(1))
    publisher.close(linger=0.01)
    assert f"(pid {os.getpid()}) has none" in caplog.text


def test_an_update_that_has_been_replaced_is_not_saved(fleet, tmp):
    publisher, subscriber, updates = fleet.publisher(), fleet.subscriber(), []
    for step in (1, 2):
        publisher.publish(model_at(step))
        updates.append(subscriber.next(PATIENCE))
    with pytest.raises(weightcast.UsageError, match="version 1 cannot be saved"):
        updates[0].save(tmp / "old")


def test_an_adapter_gets_exactly_the_version_that_it_names(fleet):
    publisher = fleet.publisher()
    with ExactSubscriber(fleet.address(1), "numpy", **fleet.access) as subscriber:
        publisher.publish(model_at(3), 3)
        with pytest.raises(weightcast.Error, match="2 was asked for, and 3 has taken its place"):
            subscriber.get(2, PATIENCE)
        assert subscriber.get(3, 0) is subscriber.get(3, 0)
        publisher.close()
        publisher = fleet.publisher()
        publisher.publish(model_at(9), 3)
        publisher.wait(1, PATIENCE)
        wait_until(lambda: is_same(subscriber.get(3, PATIENCE).tensors, model_at(9)))


def test_a_dict_that_makes_its_tensors_late_is_taken_for_a_generator(fleet):
    class Lazy(dict):
        def items(self):
            return ((str(n), np.full((64, 64), n).T) for n in range(4))

    fleet.publisher().publish(Lazy())
    assert is_same(fleet.subscriber().next(PATIENCE).tensors, dict(Lazy().items()))


def test_an_exception_in_the_trainer_is_no_orderly_end(fleet):
    subscriber, publisher = fleet.subscriber(join_timeout=0.2), fleet.publisher()
    wait_until(lambda: subscriber.publisher_state == "connected")
    with pytest.raises(ZeroDivisionError), publisher:
        _ = 1 / 0
    with pytest.raises(weightcast.Error, match="no publisher is connected") as raised:
        subscriber.next()
    assert (raised.value.code, subscriber.publisher_state) == ("member_lost", "lost")


def test_wait_and_status_name_who_is_behind(fleet, wc):
    publisher, quick = fleet.publisher(), fleet.subscriber(1)
    publisher.publish(model_at(1), 10)
    quick.next(PATIENCE)
    fleet.subscriber(2, limit_rate="1K")
    wait_until(lambda: [each.in_use for each in publisher.status().subscribers] == [10, None])
    expected = rf"1 of 3 .* have version 10: 1 is not connected, \S+ \(pid {os.getpid()}\) has none"
    with pytest.raises(weightcast.Error, match=expected):
        publisher.wait(3, timeout=0)
    publisher.wait(1, timeout=0)

    report = wc.run("status", fleet.address(1), "--json").report
    assert (report["version"], report["bytes"]) == (10, SIZE + 800)
    rows = [(each["version"], each["in_use"], each["lag"]) for each in report["subscribers"]]
    assert rows == [(10, 10, 0), (None, None, 1)]
    assert "version 10, 4.00 MiB; 2 subscribers, 1 behind" in wc.run("status", fleet.address(1)).out


def test_files_give_tensors_and_are_saved_as_they_were(fleet, tmp):
    publisher, subscriber = fleet.publisher(), fleet.subscriber()
    a, b = weights(SIZE), weights(MIB, 1)
    write_tree(tmp / "1", {"m.safetensors": safetensors({"a": a, "b": b}), "sub/config": b"{}"})
    files = {
        "m-1.safetensors": safetensors({"b": b}, step="2"),
        "m-2.safetensors": safetensors({"a": stepped(a)}),
        "same names.safetensors": safetensors({"a": b"12"}),
        "not.safetensors": b"only named like one",
        "empty": b"",
    }
    (write_tree(tmp / "2", files) / "link").symlink_to("empty")
    publisher.publish_files(tmp / "1")
    subscriber.next(PATIENCE).save(tmp / "copy")
    assert contents(tmp / "copy") == contents(tmp / "1")

    before = publisher.status().wire_bytes_sent
    publisher.publish_files(tmp / "2")
    update = subscriber.next(PATIENCE)
    assert publisher.status().wire_bytes_sent - before < 0.02 * SIZE
    assert (list(update.tensors), update.changed) == (["b", "a"], ["a"])
    (tmp / "copy/notes").write_bytes(b"mine")
    update.save(tmp / "copy")
    assert contents(tmp / "copy") == contents(tmp / "1") | contents(tmp / "2") | {"notes": b"mine"}
    assert os.readlink(tmp / "copy/link") == "empty"


def failing_halfway():
    yield "layer.0", np.zeros((1024, 1024), np.uint16)
    raise KeyError("the gather has failed")


ONE = np.ones(1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([{"layer.1": np.zeros(MIB, np.uint16), "lr": 0.1}], "'lr' is a float, and no tensor"),
        ([[("a", ONE), ("a", ONE)]], "the name 'a' is given twice"),
        ([{"a": np.array([print])}], "'a' is of the type object"),
        ([{7: ONE}], "name cannot be a int"),
        ([{"\udc80": ONE}], "not valid Unicode"),
        ([[ONE]], "a ndarray is no pair"),
        ([None], "cannot be a NoneType"),
        ([{}, 5], "version 5 does not come after 5"),
        ([{}, 6.0], "the version cannot be 6.0"),
        ([{}, 1 << 63], "the version cannot be"),
        ([{}, 6, {"lr": 0.1}], "the metadata's 'lr' is a float"),
        ([failing_halfway()], "the tensors could not be read: KeyError.*the gather has failed"),
    ],
)
def test_bad_input_publishes_nothing(fleet, arguments, words):
    publisher = fleet.publisher()
    publisher.publish(model_at(5), 5)
    with pytest.raises(weightcast.UsageError, match=words):
        publisher.publish(*arguments)
    subscriber = fleet.subscriber()
    assert is_same(subscriber.next(PATIENCE).tensors, model_at(5))
    assert publisher.publish(model_at(6)) == 6
    assert is_same(subscriber.next(PATIENCE).tensors, model_at(6))


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"m.safetensors": safetensors({"a": bytes(100)})[:-1]}, "m.safetensors: it has 1.. bytes"),
        ({"m.index.json": b'{"weight_map": {"a": "m-2"}}'}, "m-2: it is missing"),
        ({}, "there are no files to publish"),
    ],
)
def test_an_unfinished_checkpoint_is_refused(fleet, tmp, files, words):
    publisher = fleet.publisher()
    with pytest.raises(weightcast.Error, match=words):
        publisher.publish_files(write_tree(tmp / "half", files))
    assert publisher.status().version is None


def test_a_wrong_token_a_busy_port_and_wrong_options_are_named(fleet):
    fleet.publisher().publish(model_at(1))
    fleet.subscriber().next(PATIENCE)
    with pytest.raises(weightcast.Error, match="cannot subscribe to .*token") as raised:
        fleet.subscriber(token="another token, long enough").next(PATIENCE)
    assert raised.value.code == "auth"
    with pytest.raises(weightcast.Error, match=f"port {fleet.port} is in use"):
        fleet.publisher()
    with pytest.raises(weightcast.UsageError, match="NCCL cannot carry live weights"):
        fleet.subscriber(transport="nccl")
    with pytest.raises(weightcast.UsageError, match="'jax' is not a choice"):
        weightcast.Subscriber("trainer", "jax")


def test_a_thousand_versions_leak_nothing(fleet):
    def resources():
        status = dict(
            line.split(":") for line in Path("/proc/self/status").read_text().splitlines()
        )
        return (
            len(os.listdir("/proc/self/fd")),
            int(status["Threads"]),
            int(status["RssAnon"].split()[0]),
        )

    publisher, subscribers = fleet.publisher(), [fleet.subscriber(node) for node in (1, 1, 2)]
    tensor, earlier = np.zeros(MIB // 4, np.uint16), shared_memories(os.getpid())
    for step in range(1, 1001):
        tensor[step % 50 :: 50] += 1
        publisher.publish({"w": tensor})
        updates = [each.next(PATIENCE) for each in subscribers]
        assert all(np.array_equal(update.tensors["w"], tensor) for update in updates)
        if step == 100:
            files, threads, kib = resources()
    wait_until(lambda: all(np.less_equal(resources(), [files + 8, threads + 12, kib + 16_000])))
    wait_until(lambda: len(shared_memories(os.getpid()) - earlier) == 2)


def test_neither_framework_is_imported_unless_it_is_used(wc, fleet, tmp):
    script = f"""
import sys, weightcast
with weightcast.Publisher(0) as publisher:
    publisher.publish_files({str(write_tree(tmp / "model", {"a": b"a"}))!r})
assert not {{"torch", "numpy"}} & set(sys.modules)
"""
    wc.program = sys.executable
    wc.run("-c", script, env={"PYTHONPATH": ":".join(sys.path)})


def test_broadcast_tensors(ranks):
    script = """
    import numpy as np
    from live import is_same, model_at
    model = model_at(1) | {"empty": np.zeros(0)}
    model["tied"] = model["layer.0"]
    assert is_same(weightcast.broadcast_tensors(model if rank == 0 else None), model)
    with weightcast.Group() as group:
        got = group.broadcast_tensors(iter(model.items()) if rank == 2 else None, root=2)
        assert is_same(got, model)
        if rank == 0:
            with pytest.raises(weightcast.UsageError, match="cannot be a NoneType here"):
                group.broadcast_tensors(None)
        assert group.broadcast_tensors({} if rank == 0 else None) == {}
        with pytest.raises(weightcast.Error, match="call"):
            group.broadcast_tensors(None) if rank else group.broadcast("live.txt", "copy")
    """
    all_end(ranks('\n    Path("live.txt").touch()' + script))
