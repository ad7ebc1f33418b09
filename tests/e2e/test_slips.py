"""Commands that were not typed as they were meant. Nothing is written, and nothing removed."""

import os

import pytest
from harness import contents, snapshot, write_tree

MINE = {"results.csv": b"three weeks of work"}


@pytest.fixture
def here(tmp, model):
    write_tree(tmp / "runs", MINE)
    write_tree(tmp / "meant", contents(model))
    return tmp


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ("pull model meant --exclude onnx runs --delete", "second value of --exclude"),
        ("pull model meant --exclude onnx {here}/runs --delete", "second value of --exclude"),
        ("pull model new --include *.json *.bin", "second value of --include"),
        ("pull model --include *.json *.bin", "second value of --include"),
        ("pull --exclude onnx runs hf://org/model meant", "second value of --exclude"),
        ("pull model absent runs --delete", "taken as one more source"),
        ("broadcast model --exclude onnx runs --delete --alone", "second value of --exclude"),
        ("broadcast model --exclude onnx /weights --delete --alone", "second value of --exclude"),
        (
            "broadcast --delete --alone --exclude onnx runs {here}/model",
            "second value of --exclude",
        ),
        ("broadcast model --delete --alone --exclude ./onnx ./runs", "second value of --exclude"),
        ("broadcast model gpu01:models/x --alone", "--hosts"),
        ("broadcast model --reuse meant runs --delete --alone", "second value of --reuse"),
        ("broadcast model --hosts localhost runs --delete", "second value of --hosts"),
        ("broadcast model meant --exclude a b --alone", "one value to each option"),
        ("gather model s3://bucket/ckpt --alone", "does not upload"),
        ("pull model hf://org/model", "does not upload"),
        ("broadcast model gpu01:/nvme/model --alone", "--hosts"),
        ("broadcast model me@gpu01:model --alone", "--hosts"),
        ("broadcast model new --link s3://bucket/latest --alone", "--link must be a path"),
        ("broadcast hf://org/model new --alone", "weightcast pull"),
        ("pull gpu01:/nvme/model new", "weightcast://HOST/PATH"),
        ("download hf://org/model", "'pull SOURCE DST' downloads"),
    ],
)
def test_a_slip_is_refused_with_the_way_to_put_it_right(wc, here, words, phrase):
    before = {name: snapshot(here / name) for name in os.listdir(here) if name != "runner"}
    wc.start(*words.format(here=here).split(), cwd=here).ends(2, phrase)
    assert {name: snapshot(here / name) for name in os.listdir(here) if name != "runner"} == before


@pytest.mark.parametrize(
    ("words", "folder"),
    [
        ("pull model --exclude onnx new --delete", "new"),
        ("pull --exclude onnx model new --delete", "new"),
        ("pull model meant --exclude onnx {here}/new", "new"),
        ("broadcast --exclude onnx {here}/model new --delete --alone", "new"),
        ("broadcast model --exclude onnx ./new --delete --alone", "new"),
        ("broadcast model --exclude onnx {here}/new --delete --alone", "new"),
        ("broadcast model --exclude onnx new --alone", "new"),
        ("broadcast model llama:7b --alone", "llama:7b"),
        ("broadcast model ./gpu01:/model --alone", "gpu01:/model"),
    ],
)
def test_a_command_with_one_meaning_runs_and_names_its_destination(wc, here, model, words, folder):
    member = wc.run(*words.format(here=here).split(), "--json", cwd=here)
    assert contents(here / folder) == contents(model)
    assert f"in {here / folder}" in member.err
    assert member.report["destination"] == str(here / folder)


def test_a_repository_without_its_scheme_is_pointed_to_it(wc, tmp):
    wc.start("pull", "org/model", "new", cwd=tmp).ends(1, "hf://org/model")


@pytest.mark.parametrize("command", [["broadcast", "--alone"], ["all-gather", "--alone"], ["pull"]])
@pytest.mark.parametrize("source", ["dst/current", "dst/current/", "dst/again", "dst/above/model"])
def test_delete_spares_the_links_that_lead_to_the_source(wc, tmp, model, command, source):
    write_tree(tmp / "dst", {"extra": b"x"})
    links = {"current": model, "again": "current", "above": tmp, "unrelated": model}
    for name, target in links.items():
        (tmp / "dst" / name).symlink_to(target)
    wc.run(*command, source, "dst", "--delete", cwd=tmp)
    assert contents(tmp / source) == contents(model)
    assert not {"extra", "unrelated"} & set(os.listdir(tmp / "dst"))


def test_delete_spares_what_a_receiver_names_as_the_source(wc, tmp, model):
    (write_tree(tmp / "dst", {}) / "current").symlink_to(write_tree(tmp / "old", MINE))
    for member in wc.group("broadcast", [[model], [tmp / "dst/current", tmp / "dst"]], "--delete"):
        member.ends(0)
    assert contents(tmp / "dst/current") == MINE


def test_a_file_does_not_replace_the_link_that_is_its_source(wc, tmp):
    source = write_tree(tmp / "step-1", {"latest": b"step-1"})
    (write_tree(tmp / "dst", {}) / "latest").symlink_to(source)
    wc.start("broadcast", tmp / "dst/latest", tmp / "dst", "--alone").ends(1, "points at a source")
    assert (tmp / "dst/latest").is_symlink()
