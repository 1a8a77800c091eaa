"""`--fetch` and `--shape` read alike in every verb."""

import click
import pytest

from modelio.cli import main


def parsed(*words):
    context = click.Context(main)
    name, command, rest = main.resolve_command(context, list(words))
    return command.make_context(name, rest, context).params


def verbs_with(flag):
    context = click.Context(main)
    commands = [main.get_command(context, verb) for verb in main.list_commands(context)]
    return [(command, param.name) for command in commands for param in command.params if flag in param.opts]


def values_in_each_verb(flag, *words):
    """What each verb that has `flag` makes of these words, both before and after its arguments."""
    for command, name in verbs_with(flag):
        arguments = ["." for param in command.params if isinstance(param, click.Argument)]
        required = [w for p in command.params if isinstance(p, click.Option) and p.required for w in (p.opts[0], "out")]
        yield parsed(command.name, *arguments, *words, *required)[name]
        yield parsed(command.name, *required, *words, *arguments)[name]


@pytest.mark.parametrize("words", ["--fetch a b", "--fetch a --fetch b", "--fetch=a b"])
def test_fetch(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert {command.name for command, _ in verbs_with("--fetch")} >= {"batch", "export", "load", "run", "save", "split"}
    assert set(values_in_each_verb("--fetch", *words.split())) == {("a", "b")}


@pytest.mark.parametrize(
    "words, shapes",
    [
        (["x=1,3,4"], {"x": (1, 3, 4)}),
        (["x=1x3X4"], {"x": (1, 3, 4)}),
        (["x=[?, 3, None]", "y=-1,0"], {"x": (-1, 3, -1), "y": (-1, 0)}),
        (["a=b=2", "--shape", "n=[]"], {"a=b": (2,), "n": ()}),
    ],
)
def test_shape(words, shapes):
    assert {command.name for command, _ in verbs_with("--shape")} >= {"bench", "save"}
    assert all(found == shapes for found in values_in_each_verb("--shape", "--shape", *words))


@pytest.mark.parametrize("text", ["x", "x=", "=1", "x=1,two", "x=1.5"])
def test_a_bad_shape_is_wrong_usage(text):
    with pytest.raises(click.BadParameter):
        parsed("bench", "m", "--shape", text)


@pytest.mark.parametrize("words", ["--fetch a m 1.npy 2*.npy", "m --fetch a 1.npy 2*.npy", "m 1.npy --fetch a 2*.npy"])
def test_the_inputs_of_batch_may_follow_fetch(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("m.json", "1.npy", "2.npy"):
        (tmp_path / name).touch()
    found = parsed("batch", *words.split(), "-o", "out")
    assert found["fetch"] == ("a",)
    assert list(map(str, [found["model"], *found["inputs"]])) == ["m", "1.npy", "2*.npy"]
