import numpy as np
import pytest

import modelio
from modelio import ModelioError, ModelioWarning
from tests.helpers.batches import doubled, doubling, numbered, run, values
from tests.helpers.build import legacy_program
from tests.helpers.support import ROOT

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
ROWS = numbered(25, 2, 3)


@pytest.mark.parametrize(
    "column",
    [
        pa.array(ROWS.tolist()),
        pa.array(ROWS.reshape(25, 6).tolist(), pa.list_(pa.float32(), 6)),
        pa.array(ROWS.astype(int).tolist(), pa.large_list(pa.list_(pa.int32()))),
        pa.FixedShapeTensorArray.from_numpy_ndarray(ROWS),
    ],
    ids=["nested", "flat", "integers", "tensor"],
)
def test_columns_of_every_layout(tmp_path, column):
    pq.write_table(pa.table({"other": range(25), "x": column}), tmp_path / "a.parquet", row_group_size=7)
    result = run(doubling((-1, 2, 3)), tmp_path / "a.parquet", tmp_path / "out", part_rows=4)
    assert values(result) == doubled("a.parquet", ROWS)
    for number in (1, 4):
        (tmp_path / "out" / f"part-00000{number}.parquet").unlink()
    assert run(doubling((-1, 2, 3)), tmp_path / "a.parquet", tmp_path / "out").resumed == 17
    table = pq.read_table(tmp_path / "out")
    assert table["y"].to_pylist() == (2 * ROWS + 1).tolist() and table["id"][24].as_py() == "a.parquet#24"


def test_bad_rows_and_files(tmp_path):
    cells = [[1, 2], None, [3], [4, None], [5, 6, 7], []]
    pq.write_table(pa.table({"key": list("abcdef"), "cells": cells}), tmp_path / "a.parquet")
    (tmp_path / "b.parquet").write_text("no Parquet")
    result = run(doubling((-1, -1)), tmp_path, tmp_path / "out", id_column="key")
    assert values(result) == {"a": [3, 5], "c": [7], "e": [11, 13, 15], "f": []}
    causes = dict(result.errors())
    assert list(causes) == ["b", "d", "b.parquet"] and causes["b"] == causes["d"] == "Column 'cells' holds a null."
    assert pq.read_table(tmp_path / "out").num_rows == 4


def test_a_damaged_row_group_fails_only_its_rows(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"x": numbered(9).tolist()}), path, row_group_size=3, use_dictionary=False)
    with open(path, "r+b") as file:
        file.seek(pq.read_metadata(path).row_group(1).column(0).data_page_offset)
        file.write(b"\xff" * 20)
    result = run(doubling(), path, tmp_path / "out")
    assert values(result) == {k: v for k, v in doubled("a.parquet", numbered(9)).items() if k[-1] not in "345"}
    assert result.failed == 3


def test_a_missing_column_stops_the_job(tmp_path):
    pq.write_table(pa.table({"label": [0], "cells": [[1, 2, 3]]}), tmp_path / "a.parquet")
    with pytest.raises(ModelioError, match="--column x=COLUMN"):
        run(doubling(), tmp_path, tmp_path / "out")
    with pytest.raises(ModelioError, match="Did you mean 'cells'"):
        run(doubling(), tmp_path, tmp_path / "out", columns={"x": "cell"})
    assert values(run(doubling(), tmp_path, tmp_path / "out", columns={"x": "cells"})) == {"a.parquet#0": [3, 5, 7]}


def test_encoded_images(tmp_path):
    digits = ROOT / "examples" / "digits"
    cells = [{"bytes": (digits / "seven.png").read_bytes()}, {"bytes": b"junk"}]
    pq.write_table(pa.table({"image": cells}), tmp_path / "a.parquet")
    result = run(modelio.load(digits), tmp_path, tmp_path / "out")
    assert np.argmax(values(result, "fetch_name_0")["a.parquet#0"]) == 7
    assert "column 'image' is not an image" in dict(result.errors())["a.parquet#1"]


def test_a_list_is_a_sequence(tmp_path):
    ops = [("sequence_pool", {"X": "x"}, {"Out": "y"}, {"pooltype": "SUM"})]
    model = legacy_program(ops, {"x": ((-1, 1), "float32", 1)}, ["y"], generation=1)
    pq.write_table(pa.table({"x": [[1, 2], [3, 4, 5]]}), tmp_path / "a.parquet")
    with pytest.warns(ModelioWarning, match="sequences"):
        assert list(values(run(model, tmp_path, tmp_path / "out")).values()) == [[[3]], [[12]]]


def test_a_page_that_fails_its_checksum_gives_no_result(tmp_path):
    path = tmp_path / "a.parquet"
    options = {"compression": "none", "use_dictionary": False, "write_page_checksum": True}
    pq.write_table(pa.table({"x": numbered(9).tolist()}), path, row_group_size=3, **options)
    path.write_bytes(path.read_bytes().replace(np.float64(13).tobytes(), np.float64(99).tobytes()))
    result = run(doubling(), path, tmp_path / "out")
    assert [row for row, _ in result.errors()] == ["a.parquet#3", "a.parquet#4", "a.parquet#5"]
