"""Checkpoints written by Paddle 1.8.5, 2.6.2 and 3.3.1, with the values that were saved (tests/data/checkpoints)."""

import copy
import json
import os
import pickle
import random
import shutil
import struct
import sys
import types
import warnings

import ml_dtypes
import numpy as np
import pytest

import modelio
from modelio.formats.checkpoints import pickle as checkpoint_pickle
from modelio.formats.checkpoints.files import is_checkpoint, read_state
from modelio.state.tree import flat_tensors, variable_name, variable_names
from tests.helpers.cases import DATA, case, unpacked

ROOT = unpacked(DATA / "checkpoints.tar.xz")
FIXTURES = sorted(path.parent.relative_to(ROOT).as_posix() for path in ROOT.glob("*/*/expected.json"))


def fixture(name):
    meta = json.loads((ROOT / name / "expected.json").read_text())
    if name.endswith("persistables_combined"):  # the file has no names
        meta["value"] = [value for _, value in sorted(meta["value"].items())]
    return ROOT / name / meta["file"], meta


def assert_matches(got, want, arrays, name=None, *, names=True):
    def check(got, want, name=None):
        assert_matches(got, want, arrays, name, names=names)

    if isinstance(want, dict) and "$array" in want:
        array = arrays[want["$array"]]
        assert isinstance(got, np.ndarray)
        assert (got.dtype.name, got.shape) == (want.get("dtype", array.dtype.name), array.shape)
        assert got.tobytes() == array.tobytes()
        if names and "name" in want:
            assert (name or variable_name(got)) == want["name"]
    elif isinstance(want, dict) and "$scalar" in want:
        assert (type(got), got) == (np.dtype(want["dtype"]).type, want["$scalar"])
    elif isinstance(want, dict) and "$set" in want:
        assert got == set(want["$set"])
    elif isinstance(want, dict) and "$tuple" in want:
        assert isinstance(got, tuple)
        check(list(got), want["$tuple"])
    elif isinstance(want, dict):
        items = dict(want.get("$items", want))
        assert set(got) == set(items)
        for key, value in items.items():
            check(got[key], value, variable_name(got[key], got, key))
    elif isinstance(want, list):
        assert (type(got), len(got)) == (list, len(want))
        for pair in zip(got, want):
            check(*pair)
    else:
        assert (type(got), got) == (type(want), want)


def assert_is_fixture(state, name):
    with np.load(ROOT / name / "expected.npz") as arrays:
        assert_matches(state, fixture(name)[1]["value"], arrays, names=not name.endswith(("binary", "safetensors")))


@pytest.mark.parametrize("name", FIXTURES)
def test_loads_exactly(name):
    path, meta = fixture(name)
    state = modelio.load_state(path)
    assert is_checkpoint(path)
    assert_is_fixture(state, name)
    assert all(array.flags.writeable for array in flat_tensors(state).values())
    for field in {"lod", "rows", "height"} & set(meta):
        assert getattr(state, field) == meta[field]


@pytest.mark.filterwarnings("ignore:Only the values")
@pytest.mark.parametrize("name", FIXTURES)
def test_survives_every_format(name, tmp_path):
    state = modelio.load_state(fixture(name)[0])
    has_complex128 = any(array.dtype == "complex128" for array in flat_tensors(state).values())
    for suffix in (".npz", ".pdparams") if has_complex128 else (".safetensors", ".npz", ".pdparams"):
        modelio.save_state(state, tmp_path / f"状态{suffix}")
        state = modelio.load_state(tmp_path / f"状态{suffix}")
        assert_is_fixture(state, name)


@pytest.mark.parametrize("name", ["3.3.1/binary_lod", "3.3.1/selected_rows"])
def test_lod_and_rows_are_written_as_paddle_does(name, tmp_path):
    path, _ = fixture(name)
    modelio.save_state(modelio.load_state(path), tmp_path / "x.pdtensor")
    assert (tmp_path / "x.pdtensor").read_bytes() == path.read_bytes()
    with pytest.warns(modelio.ModelioWarning, match="Only the values"):
        modelio.save_state(modelio.load_state(path), tmp_path / "x.npz")


@pytest.mark.parametrize(("limit", "protocol"), [(2**20, 2), (0, 4)])
def test_the_pickle_is_a_plain_state_dict(limit, protocol, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint_pickle, "PROTOCOL_2_LIMIT", limit)
    source = fixture("3.3.1/dtypes_p4")[0]
    modelio.save_state(modelio.load_state(source), tmp_path / "x.pdparams")
    data = (tmp_path / "x.pdparams").read_bytes()
    assert data[1] == protocol and b"numpy._core" not in data
    np.testing.assert_equal(pickle.loads(data), pickle.loads(source.read_bytes()))
    plain = [{1}, frozenset("a"), 1j, b"\xff", 2**70, None, "é", np.float32(2)]
    modelio.save_state([np.ones(1), plain], tmp_path / "y.pdparams")
    assert pickle.loads((tmp_path / "y.pdparams").read_bytes())[1] == plain
    assert modelio.load_state(tmp_path / "y.pdparams")[1] == plain


@pytest.mark.parametrize("edit", [dict, copy.deepcopy, lambda s: s.update({k: v * 2 for k, v in s.items()}) or s])
def test_names_survive_ordinary_handling(edit, tmp_path):
    state = modelio.load_state(fixture("2.6.2/layer_p4")[0])
    modelio.save_state(edit(state), tmp_path / "x.pdparams")
    assert variable_names(modelio.load_state(tmp_path / "x.pdparams"))["0.weight"] == "权重_0"
    assert b"modelio" not in pickle.dumps(state)


def test_other_readers_see_only_the_tensors(tmp_path):
    safetensors = pytest.importorskip("safetensors.numpy")
    state = {"model": {"w": np.arange(6.0).reshape(2, 3).T, "on": np.array([True])}, "epoch": 3}
    want = {"model.w": state["model"]["w"], "model.on": state["model"]["on"]}
    modelio.save_state(state, tmp_path / "x.safetensors")
    modelio.save_state(state, tmp_path / "x.npz")
    np.testing.assert_equal(safetensors.load_file(tmp_path / "x.safetensors"), want)
    with np.load(tmp_path / "x.npz") as arrays:
        np.testing.assert_equal(dict(arrays), want)
    assert not read_state(tmp_path / "x.safetensors")["model"]["w"].flags.owndata


def test_a_layout_longer_than_a_zip_comment(tmp_path):
    state = {"w": np.ones(2, ml_dtypes.bfloat16), "log": "x" * 70_000}
    modelio.save_state(state, tmp_path / "x.npz")
    loaded = modelio.load_state(tmp_path / "x.npz")
    assert (loaded["w"].dtype, loaded["log"]) == (ml_dtypes.bfloat16, state["log"])


def test_dtypes_that_a_format_lacks(tmp_path):
    with pytest.warns(modelio.ModelioWarning, match="will load as int8"):
        modelio.save_state({"w": np.ones(2, ml_dtypes.float8_e5m2)}, tmp_path / "x.pdparams")
    with pytest.raises(modelio.ModelioError, match="cannot hold 'w'"):
        modelio.save_state({"w": np.ones(2, complex)}, tmp_path / "x.safetensors")
    assert not (tmp_path / "x.safetensors").exists()


def test_saving_needs_leave_to_overwrite(tmp_path):
    path = tmp_path / "x.safetensors"
    modelio.save_state({"w": np.arange(50_000)}, path)
    with pytest.raises(modelio.ModelioError, match="already exists"):
        modelio.save_state({}, path)
    modelio.save_state({"v": read_state(path)["w"]}, path, overwrite=True)
    np.testing.assert_equal(dict(modelio.load_state(path)), {"v": np.arange(50_000)})


def test_what_cannot_be_saved(tmp_path):
    cycle = {}
    cycle["self"] = cycle
    for state, message in [
        ({"f": print}, "'f' is a builtin"),
        (cycle, "contains itself"),
        ([np.array([None])], "object"),
    ]:
        with pytest.raises(modelio.ModelioError, match=message):
            modelio.save_state(state, tmp_path / "x.pdparams")


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("call", ["mkdir", "eval"])
def test_code_in_a_pickle_is_refused_by_name(protocol, call, tmp_path):
    marker = str(tmp_path / "ran")

    class Payload:
        def __reduce__(self):
            return (os.mkdir, (marker,)) if call == "mkdir" else (eval, (f"open({marker!r}, 'w')", {}))

    (tmp_path / "x.pdparams").write_bytes(pickle.dumps(Payload() if protocol < 2 else {"w": Payload()}, protocol))
    with pytest.raises(modelio.ModelioError, match=call if protocol or call == "mkdir" else "refused"):
        modelio.load_state(tmp_path / "x.pdparams")
    assert not os.path.exists(marker)


DOUBLING = b"K\x01" + b"q\x00h\x00\x86" * 80  # a tuple of 2**80 items


@pytest.mark.parametrize(
    "body",
    [
        DOUBLING,
        b"}" + DOUBLING + b"Ns",
        b"}N" + b"\x85" * 200_000 + b"Ns",
        b"]q\x00h\x00a",
        b"\x8e" + struct.pack("<Q", 2**60),
        pickle.dumps(np.zeros(1), 3)[2:-1].replace(b"K\x01\x85", b"J\xff\xff\xff\x7f\x85"),
        pickle.dumps(np.array([None]), 3)[2:-1],
        pickle.dumps([("w", np.zeros(10_000))] * 1000, 3)[2:-1],
    ],
    ids=["doubling", "doubling key", "deep key", "cycle", "long bytes", "large shape", "objects", "repeated array"],
)
def test_bombs_are_refused(body, tmp_path):
    (tmp_path / "x.pdparams").write_bytes(b"\x80\x02" + body + b".")
    with pytest.raises(modelio.ModelioError, match="x.pdparams"):
        modelio.load_state(tmp_path / "x.pdparams")


@pytest.mark.parametrize("suffix", [".pdparams", ".safetensors", ".npz"])
def test_damage_gives_our_error_or_a_state(suffix, tmp_path):
    path, rng, refused = tmp_path / f"x{suffix}", random.Random(0), 0
    modelio.save_state({"a": modelio.load_state(fixture("3.3.1/layer_p4")[0]), "tags": {"x"}}, path)
    whole = path.read_bytes()
    for trial in range(400):
        data = bytearray(whole)
        data[rng.randrange(len(data))] = rng.randrange(256)
        path.write_bytes(data if trial % 4 else whole[: rng.randrange(len(data) // 2)])
        try:
            with warnings.catch_warnings(action="ignore"):
                modelio.load_state(path)
        except modelio.ModelioError:
            refused += 1
    assert refused >= 100


@pytest.fixture
def two_ranks(tmp_path, monkeypatch):
    """A folder as `paddle.distributed.save_state_dict` leaves it for a weight sharded by columns."""
    module = types.ModuleType("metadata")
    monkeypatch.setitem(sys.modules, "metadata", module)

    def record(name, **fields):
        if not hasattr(module, name):
            setattr(module, name, type(name, (), {"__module__": "metadata"}))
        made = getattr(module, name)()
        vars(made).update(fields)
        return made

    weight = np.arange(12.0).reshape(3, 4)
    for rank in (0, 1):
        (tmp_path / f"{rank}_0.distcp").write_bytes(pickle.dumps({"fc.w": weight[:, 2 * rank : 2 * rank + 2]}, 4))
    offsets = [(0, 0), (0, 2)]
    metadata = record(
        "Metadata",
        state_dict_metadata={
            "fc.w": [record("LocalTensorMetadata", global_offset=o, local_shape=(3, 2)) for o in offsets]
        },
        storage_metadata={
            record("LocalTensorIndex", tensor_key="fc.w", global_offset=offset): f"{rank}_0.distcp"
            for rank, offset in enumerate(offsets)
        },
        flat_mapping={"fc.w": ("fc", "w")},
    )
    (tmp_path / "0.metadata").write_bytes(pickle.dumps(metadata, 4))
    return tmp_path, weight


def test_shards_of_several_ranks_are_joined(two_ranks):
    folder, weight = two_ranks
    np.testing.assert_array_equal(modelio.load_state(folder)["fc"]["w"], weight)
    (folder / "1_0.distcp").unlink()
    with pytest.raises(modelio.ModelioError, match="1_0.distcp is missing"):
        modelio.load_state(folder)


def test_shards_with_an_index(tmp_path):
    modelio.save_state({"a": np.zeros(2)}, tmp_path / "m-1.safetensors")
    modelio.save_state({"b": np.ones(2)}, tmp_path / "m-2.safetensors")
    index = {"weight_map": {"a": "m-1.safetensors", "b": "m-2.safetensors"}}
    (tmp_path / "m.safetensors.index.json").write_text(json.dumps(index))
    np.testing.assert_equal(dict(modelio.load_state(tmp_path)), {"a": np.zeros(2), "b": np.ones(2)})


def test_a_model_is_not_a_checkpoint_but_gives_its_weights(tmp_path):
    folder = case("edit_weights", "reports.tar.xz").folder
    assert not any(map(is_checkpoint, [folder, folder / "model", folder / "model.pdmodel", folder / "model.pdiparams"]))
    source = modelio.load_state(folder / "source")
    names = variable_names(source)
    np.testing.assert_equal(dict(modelio.load_state(folder / "model.pdiparams")), {names[k]: source[k] for k in source})
    shutil.copy(folder / "source.pdparams", tmp_path / "BEST.PDPARAMS")
    assert is_checkpoint(tmp_path)


@pytest.mark.paddle
@pytest.mark.parametrize("name", ["3.3.1/nested_p4", "3.3.1/adamw_p4", "3.3.1/dtypes_p4", "2.6.2/master_weights"])
def test_paddle_loads_what_we_write(name, tmp_path):
    paddle = pytest.importorskip("paddle")
    paddle.disable_static()
    source = fixture(name)[0]
    modelio.save_state(modelio.load_state(source), tmp_path / "x.pdparams")

    def described(node):
        if isinstance(node, paddle.Tensor):
            return node.name, str(node.dtype), node.numpy()
        if isinstance(node, dict):
            return {key: described(value) for key, value in node.items()}
        return list(map(described, node)) if isinstance(node, list | tuple) else node

    np.testing.assert_equal(described(paddle.load(str(tmp_path / "x.pdparams"))), described(paddle.load(str(source))))
