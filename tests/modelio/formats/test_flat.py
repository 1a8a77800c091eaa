import struct
import zipfile

import numpy as np
import pytest

import modelio


def safetensors_file(path, entries, size):
    listed = (
        f'"{key}":{{"dtype":"U8","shape":[{end - start}],"data_offsets":[{start},{end}]}}'
        for key, start, end in entries
    )
    header = ("{" + ",".join(listed) + "}").encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header + bytes(range(size)))
    return path


@pytest.mark.parametrize(
    ("entries", "size", "cause"),
    [
        ([("a", 0, 2), ("a", 0, 2)], 2, "key 'a' twice"),
        ([("a", 0, 2), ("b", 3, 5)], 5, "gap before 'b'"),
        ([("a", 1, 2)], 2, "gap before 'a'"),
        ([("a", 0, 2), ("b", 1, 3)], 4, "'b' overlaps"),
        ([("a", 0, 2)], 5, "3 bytes follow"),
    ],
)
def test_safetensors_that_the_format_forbids(tmp_path, entries, size, cause):
    with pytest.raises(modelio.FormatError, match=cause):
        modelio.load_state(safetensors_file(tmp_path / "s.safetensors", entries, size))


def test_safetensors_in_any_order_and_empty_ones(tmp_path):
    state = modelio.load_state(safetensors_file(tmp_path / "s.safetensors", [("b", 2, 3), ("e", 2, 2), ("a", 0, 2)], 3))
    assert {key: value.tolist() for key, value in state.items()} == {"b": [2], "e": [], "a": [0, 1]}


def test_keys_that_look_like_paths_survive_in_a_npz_and_stay_in_its_folder(tmp_path):
    state = {"../../x": np.ones(1), "/root": np.ones(2), "a/b": np.ones(3)}
    modelio.save_state(state, tmp_path / "s.npz")
    assert zipfile.ZipFile(tmp_path / "s.npz").namelist() == ["..%2F..%2Fx.npy", "%2Froot.npy", "a/b.npy"]
    assert {key: len(value) for key, value in modelio.load_state(tmp_path / "s.npz").items()} == dict(
        zip(state, [1, 2, 3])
    )
