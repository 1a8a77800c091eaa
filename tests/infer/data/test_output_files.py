import numpy as np

from modelio.infer.data.output_files import write_outputs


def test_no_name_leaves_the_folder_that_the_file_is_unpacked_in(tmp_path):
    members = {"../../x": "..%2F..%2Fx_", "..%2F..%2Fx": "..%2F..%2Fx", "/etc/x": "%2Fetc%2Fx", "C:x": "C%3Ax"}
    members |= {"a\\..\\b": "a%5C..%5Cb", "a\0\x1b": "a%00%1B", "scope/名前.0": "scope/名前.0"}
    write_outputs({name: np.array(n) for n, name in enumerate(members)}, tmp_path / "o.npz", False)
    with np.load(tmp_path / "o.npz") as file:
        assert dict(file) == {member: n for n, member in enumerate(members.values())}
