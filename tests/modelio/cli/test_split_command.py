import pytest
from click.testing import CliRunner

import modelio
from modelio.cli import main
from tests.helpers.cases import case
from tests.helpers.chains import chained

MODEL = case("edit_weights", "reports.tar.xz")


def split(*arguments):
    return CliRunner().invoke(main, ["split", *map(str, arguments)])


def parts_in(folder):
    return [modelio.load(path) for path in sorted(folder.iterdir()) if path.suffix in ("", ".json", ".pdmodel")]


@pytest.mark.parametrize("name", ["edit_weights", "json_classifier", "per_variable_params", "tensor_array_loop"])
def test_parts_sort_in_running_order_and_replace_an_earlier_split(name, tmp_path):
    model, many = case(name, "reports.tar.xz"), 12 if name == "tensor_array_loop" else 4
    assert split(model.model, "--parts", many, "-o", tmp_path).exit_code == 0
    model.verify(chained(parts_in(tmp_path)))
    refused = split(model.model, "--parts", 2, "-o", tmp_path)
    assert (refused.exit_code, len(parts_in(tmp_path))) == (1, many) and "--force" in refused.stderr
    assert split(model.model, "--parts", 2, "-o", tmp_path, "--force").exit_code == 0
    assert len(parts_in(tmp_path)) == 2
    model.verify(chained(parts_in(tmp_path)))


@pytest.mark.parametrize(
    "arguments",
    [
        [MODEL.model, "--at", "conv2d_0.tmp_0", "linear_0.tmp_0"],
        [MODEL.model, "--at=conv2d_0.tmp_0", "--at", "linear_0.tmp_0"],
        ["--at", "conv2d_0.tmp_0", "linear_0.tmp_0", MODEL.model],
    ],
)
def test_several_variables(arguments, tmp_path):
    assert split(*arguments, "-o", tmp_path).exit_code == 0
    assert [part.inputs[0].name for part in parts_in(tmp_path)] == ["x", "conv2d_0.tmp_0", "linear_0.tmp_0"]


def test_a_piece(tmp_path):
    assert (
        split(MODEL.model, "--inputs", "conv2d_0.tmp_0", "--outputs", "linear_0.tmp_0", "-o", tmp_path).exit_code == 0
    )
    (piece,) = parts_in(tmp_path)
    assert (piece.inputs[0].name, piece.outputs[0].name) == ("conv2d_0.tmp_0", "linear_0.tmp_0")


def test_list_and_wrong_usage(tmp_path):
    assert "batch_norm_0.tmp_2" in split(MODEL.model, "--list").stdout
    for arguments in (["-o", tmp_path], ["--parts", 2], ["--parts", 2, "--at", "x", "-o", tmp_path], ["--at"]):
        assert split(MODEL.model, *arguments).exit_code == 2
    assert split(MODEL.model, "--at", "nothing", "-o", tmp_path / "new").exit_code == 1
    assert not list(tmp_path.iterdir())
