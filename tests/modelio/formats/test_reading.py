"""Paths as users give them, and files as they reach users: renamed, re-encoded, cut short or wrong."""

import json
import random
import struct

import numpy as np
import pytest

import modelio
from modelio.formats import pir_json, program_desc
from modelio.formats.limits import MAX_NESTING
from modelio.model.desc import Attr, AttrType, BlockDesc, OpDesc, ProgramDesc
from modelio.model.pir import PirBlock, PirOp, PirProgram
from tests.helpers.models import FORMATS, cli, model_copy, report

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
HTML = b"\n<!DOCTYPE html>\n<html><body>Not found</body></html>"


def files_of(path):
    return (path / "__model__", path / "conv2d_0.w_0") if path.is_dir() else (path, path.with_suffix(".pdiparams"))


def refusal(path, **options):
    with pytest.raises(modelio.ModelioError) as caught:
        modelio.load(path, **options)
    return str(caught.value)


@pytest.mark.parametrize("format", ["pdmodel", "json"])
@pytest.mark.parametrize("stem", ["inference", "ocr_v2.0", "模型 一"])
def test_file_prefix_folder_and_weights_all_name_the_model(format, stem, tmp_path):
    folder = tmp_path / "我的 models"
    program, weights = files_of(model_copy(format, folder))
    program = program.rename(folder / f"{stem}.{format.upper()}")
    weights = weights.rename(folder / f"{stem}.PdiParams")
    (folder / "config.json").write_text('{"arch": "cls"}')
    (folder / f"._{stem}.pdmodel").write_bytes(b"\0\5\x16\7")
    for path in (program, str(program), folder / stem, folder, weights):
        loaded = modelio.load(path)
        assert (loaded.path, len(loaded.params)) == (program, 8)


def test_a_tensor_stream_named_as_a_checkpoint_is_still_the_weights(tmp_path):
    files_of(model_copy("json", tmp_path))[1].rename(tmp_path / "model.pdparams")
    assert len(modelio.load(tmp_path).params) == 8


def test_content_decides_the_format(tmp_path):
    path = model_copy("json", tmp_path).rename(tmp_path / "model.pdmodel")
    assert modelio.load(path).format == "json"


@pytest.mark.parametrize("names", [("__model__", "__params__"), ("model", "params"), ("graph", "weights.bin")])
def test_a_combined_folder_may_use_any_names(names, tmp_path):
    for file, name in zip(files_of(report("pdmodel").model), names):
        (tmp_path / name).write_bytes(file.read_bytes())
    assert len(modelio.load(tmp_path).params) == len(modelio.load(tmp_path, params=names[1]).params) == 8


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_from_an_editor_gives_the_same_model(encoding, tmp_path):
    path = model_copy("json", tmp_path)
    clean = path.read_bytes()
    path.write_bytes(f"\n{json.dumps(json.loads(clean), indent=2)}\n".replace("\n", "\r\n").encode(encoding))
    assert pir_json.encode(modelio.load(tmp_path).ir) == clean


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("which", [0, 1], ids=["program", "weights"])
@pytest.mark.parametrize(
    "spoil, cause",
    [
        (lambda data: data[:-1], "cut short"),
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: b"", "empty"),
        (lambda data: LFS, "git lfs pull"),
        (lambda data: HTML, "HTML"),
        (lambda data: (report("pdmodel").folder / "source.pdparams").read_bytes(), "checkpoint"),
    ],
    ids=["last-byte", "half", "empty", "lfs", "html", "pickle"],
)
def test_a_bad_file_is_named_with_its_cause(format, which, spoil, cause, tmp_path):
    path = model_copy(format, tmp_path)
    file = files_of(path)[which]
    file.write_bytes(spoil(file.read_bytes()))
    for given in (path, files_of(path)[0].parent):
        message = cli("load", given, status=1).stderr
        assert str(file) in message and cause in message and message.count("\n") <= 2


@pytest.mark.parametrize("format", FORMATS)
def test_missing_weights_fail_after_the_description(format, tmp_path):
    path = model_copy(format, tmp_path)
    files_of(path)[1].unlink()
    result = cli("load", path, status=1)
    assert "Inputs:" in result.stdout
    assert "missing" in result.stderr and str(files_of(path)[1]) in result.stderr


def test_a_missing_program(tmp_path):
    path = model_copy("pdmodel", tmp_path)
    assert "Did you mean 'model.pdmodel'" in refusal(tmp_path / "modle.pdmodel")
    path.unlink()
    for given in (tmp_path, tmp_path / "model", tmp_path / "model.pdiparams"):
        assert "missing" in cli("load", given, status=1).stderr


def test_a_parent_folder_points_to_its_models(tmp_path):
    model_copy("json", tmp_path / "det")
    assert str(tmp_path / "det") in refusal(tmp_path)


def test_another_models_weights(tmp_path):
    other = report("adaptive_pool_dynamic").model.with_suffix(".pdiparams")
    assert "another model" in refusal(report("json").model, params=other)
    path, weights = files_of(model_copy("json", tmp_path))
    weights.write_bytes(weights.read_bytes() * 2)
    assert "bytes are left" in refusal(path)


def test_a_checkpoint_as_weights_and_swapped_arguments():
    program, weights = files_of(report("pdmodel").model)
    assert "--weights" in refusal(program, params=program.with_name("source.pdparams"))
    assert "swapped" in refusal(weights, params=program)


def test_a_newer_pir_version(tmp_path):
    path = model_copy("json", tmp_path)
    path.write_bytes(path.read_bytes().replace(b'"version":4', b'"version":5'))
    assert "PIR version 5" in refusal(path) and str(path) in refusal(path)


def test_a_folder_with_two_models(tmp_path):
    path = model_copy("json", tmp_path)
    (tmp_path / "det.json").write_bytes(path.read_bytes())
    assert "det.json, model.json" in refusal(tmp_path)


@pytest.mark.parametrize("name", ["../outside", "/outside", "a/../../outside", "..\\outside", "C:outside"])
def test_a_variable_name_cannot_leave_the_folder(name, tmp_path):
    path = model_copy("fluid", tmp_path / "in")
    program = modelio.load(path)
    program.ir.blocks[0].vars["conv2d_0.w_0"].name = name
    program.params.rename("conv2d_0.w_0", name)
    with pytest.raises(modelio.ModelioError, match="leave the folder"):
        modelio.save(program, tmp_path / "out" / "model")
    assert not (tmp_path / "out").exists()
    (path / "__model__").write_bytes(program_desc.encode(program.ir))
    assert "leave the folder" in refusal(path)


@pytest.mark.parametrize(
    "header",
    [
        struct.pack("<IQ", 0, 2**60),
        struct.pack("<IQQ", 0, 1, 2**60),
        struct.pack("<IQIi", 0, 0, 0, 2**31 - 1),
        struct.pack("<IQIi", 0, 0, 0, 10) + b"\x08\x05\x10" + b"\xff" * 6 + b"\x7f",
    ],
)
def test_a_huge_length_allocates_nothing(header, tmp_path):
    path, weights = files_of(model_copy("json", tmp_path))
    weights.write_bytes(header + bytes(64))
    assert str(weights) in refusal(path)


def nested_desc(depth):
    run = [[OpDesc("while", attrs={"sub_block": Attr(AttrType.BLOCK, index + 1)})] for index in range(depth)]
    return ProgramDesc([BlockDesc(index, index - 1, ops=ops) for index, ops in enumerate([*run, []])])


def nested_pir(depth):
    block = PirBlock()
    for _ in range(depth):
        block = PirBlock(ops=[PirOp("pd_op.if", blocks=[block])])
    return PirProgram(block)


@pytest.mark.parametrize("codec, nested", [(program_desc, nested_desc), (pir_json, nested_pir)])
def test_nesting_has_a_limit(codec, nested):
    assert repr(codec.decode(codec.encode(nested(MAX_NESTING)))) == repr(nested(MAX_NESTING))
    with pytest.raises(ValueError, match="nest"):
        codec.decode(codec.encode(nested(MAX_NESTING + 1)))


@pytest.mark.parametrize("child, parent", [(0, 0), (2, 0), (-1, 0), (1, 1), (1, -1)])
def test_block_numbers_are_checked(child, parent):
    program = nested_desc(1)
    program.blocks[0].ops[0].attrs["sub_block"].value, program.blocks[1].parent = child, parent
    with pytest.raises(ValueError, match="block"):
        program_desc.decode(program_desc.encode(program))


def test_shared_blocks_cannot_multiply_the_work():
    program = nested_desc(40)
    for block in program.blocks:
        block.ops *= 2
    with pytest.raises(ValueError, match="many times"):
        program_desc.decode(program_desc.encode(program))


def test_operands_are_checked():
    ir = modelio.load(report("json").model).ir
    ir.block.ops.reverse()
    with pytest.raises(ValueError, match="not defined"):
        pir_json.decode(pir_json.encode(ir))


def test_deep_json_is_refused(tmp_path):
    (tmp_path / "m.json").write_text('{"base_code":' + "[" * 100_000)
    assert "nests" in refusal(tmp_path / "m.json")


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("which", [0, 1], ids=["program", "weights"])
def test_a_cut_anywhere_is_refused(format, which, tmp_path):
    path = model_copy(format, tmp_path)
    file = files_of(path)[which]
    data = file.read_bytes()
    for size in {*range(24), *range(len(data) - 24, len(data)), *random.Random(1).sample(range(len(data)), 40)}:
        file.write_bytes(data[:size])
        if (format, which) != ("json", 0) and which == 0 and is_between_trailers(data, size):
            continue
        assert file.name in refusal(path), size


def is_between_trailers(data, size):
    """Protobuf has no end mark: without its optional last fields, a program is that of an older Paddle."""
    try:
        return len(program_desc.decode(data[:size]).blocks) == len(program_desc.decode(data).blocks)
    except ValueError:
        return False


@pytest.mark.parametrize("name", [*FORMATS, "tensor_array_loop"])
@pytest.mark.parametrize("which", [0, 1], ids=["program", "weights"])
def test_a_flipped_byte_is_refused_or_loads_whole(name, which, tmp_path):
    path = model_copy(name, tmp_path)
    file = files_of(path)[which]
    data, rng, refused = file.read_bytes(), random.Random(2), 0
    for _ in range(100):
        spoiled = bytearray(data)
        spoiled[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        file.write_bytes(spoiled)
        try:
            program = modelio.load(path)
        except modelio.ModelioError:
            refused += 1
            continue
        codec = pir_json if program.format == "json" else program_desc
        again = modelio.Program(codec.decode(codec.encode(program.ir)), {}, program.format)
        assert (again.inputs, again.outputs) == (program.inputs, program.outputs)
        assert all(isinstance(array, np.ndarray) for array in program.params.values())
    assert refused
