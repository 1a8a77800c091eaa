"""What is read is written back byte for byte, and what is built or edited in memory is written as it stands."""

import json
import math
import pickle
import struct

import numpy as np
import pytest

import modelio
from modelio.formats import pir_json, program_desc
from modelio.model import dtypes, pir
from modelio.model.desc import Attr, AttrType, BlockDesc, OpDesc, ProgramDesc, VarDesc, VarKind
from modelio.model.params import array_chunks
from modelio.model.pir import PirAttr, PirBlock, PirOp, PirProgram, PirType, PirValue
from modelio.model.program import FileLayout, Program, TensorSpec
from tests.helpers.cases import DATA, cases_in
from tests.helpers.models import FORMATS, contents, model_copy, report, training_copy


def model_files(folder):
    return {name: data for name, data in contents(folder).items() if name.startswith("model") and data}


@pytest.mark.parametrize("case", cases_in(DATA / "reports.tar.xz"), ids=str)
def test_saving_reproduces_paddles_files(case, tmp_path):
    modelio.save(modelio.load(case.model).copy(), tmp_path / case.model.name)
    assert model_files(tmp_path) == model_files(case.folder)


@pytest.mark.parametrize("format, generation", [("fluid", 1), ("pdmodel", 2), ("json", 3)])
def test_inputs_and_outputs_match_the_recorded_run(format, generation):
    program = modelio.load(report(format).model)
    feeds, outputs = next(report(format).samples())
    assert (program.format, program.generation) == (format, generation)
    assert [(spec.name, spec.dtype) for spec in program.inputs] == [(name, "float32") for name in feeds]
    for spec, array in zip(program.inputs + program.outputs, [*feeds.values(), *outputs], strict=True):
        assert all(size in (-1, real) for size, real in zip(spec.shape, array.shape, strict=True))


def test_weights_equal_the_checkpoint_that_they_were_exported_from():
    source = pickle.loads((report("pdmodel").folder / "source.pdparams").read_bytes())
    params = modelio.load(report("pdmodel").model).params
    names = source.pop("StructuredToParameterName@@")
    assert sorted(params) == sorted(names.values())
    for key, array in source.items():
        np.testing.assert_array_equal(params[names[key]], array, strict=True)


def test_generation_comes_from_the_content(tmp_path):
    source = report("pdmodel").model
    (tmp_path / "__model__").write_bytes(source.read_bytes())
    (tmp_path / "__params__").write_bytes(source.with_suffix(".pdiparams").read_bytes())
    assert (modelio.load(tmp_path).format, modelio.load(tmp_path).generation) == ("fluid", 2)
    old = modelio.load(training_copy("adam_lr_change/1.8.5", tmp_path / "old"))
    assert (old.format, old.generation) == ("pdmodel", 1)


ATTRS = {
    AttrType.INT: -3,
    AttrType.FLOAT: 0.5,
    AttrType.STRING: "模型",
    AttrType.INTS: [],
    AttrType.FLOATS: [math.inf, -0.25],
    AttrType.STRINGS: ["", "\udcff"],
    AttrType.BOOLEAN: False,
    AttrType.BOOLEANS: [True, False],
    AttrType.BLOCK: 1,
    AttrType.LONG: -(2**40),
    AttrType.BLOCKS: [1],
    AttrType.LONGS: [2**62],
    AttrType.FLOAT64S: [0.1],
    AttrType.VAR: "x",
    AttrType.VARS: ["x"],
    AttrType.FLOAT64: 0.1,
    AttrType.SCALAR: 1 + 2j,
    AttrType.SCALARS: [True, 7, 0.1],
}


def test_every_attribute_type_of_a_program_desc_survives():
    op = OpDesc("any", {"X": ["x"], "Y": []}, {}, {type.name: Attr(type, value) for type, value in ATTRS.items()})
    built = ProgramDesc([BlockDesc(ops=[op]), BlockDesc(1, 0)], 2006002, {"any": 0})
    read = program_desc.decode(program_desc.encode(built))
    assert repr(read) == repr(built)


def test_unknown_protobuf_fields_are_kept():
    data = report("pdmodel").model.read_bytes() + b"\x78\x05"  # field 15, the number 5
    assert program_desc.encode(program_desc.decode(data)) == data


def test_edits_of_a_loaded_program_desc_are_written():
    ir = modelio.load(report("pdmodel").model).ir
    var = ir.blocks[0].vars["x"]
    var.shape, var.dtype, var.lod_level, var.need_check_feed = (2, 5), "int64", 1, False
    ir.blocks[0].ops[1].attrs["groups"].value = 7
    ir.version, ir.op_versions = None, None
    assert repr(program_desc.decode(program_desc.encode(ir))) == repr(ir)


def pir_program(attrs):
    value = PirValue(0, PirType("dense", "float32", (-1, 2)))
    twin = PirValue(0, PirType("vector", items=(value.type,)))
    ops = [PirOp("pd_op.any", [None], [value], attrs), PirOp("builtin.combine", [value], [twin])]
    return PirProgram(PirBlock(ops=ops))


def test_every_attribute_type_of_pir_survives():
    values = {
        "bool": True,
        "i32": -1,
        "i64": 2**40,
        "f32": 0.5,
        "f64": -math.inf,
        "str": "模型",
        "c128": 1 + 2j,
        "dtype": None,
        "intarray": [1, -1],
        "place": [1, 0, ""],
        "scalar": 2.5,
        "type": PirType("array", "int64", (3,)),
        "array": [],
        "array:f64": [0.1, math.inf],
        "array:any": [PirAttr("array:i32", [1]), PirAttr("str", "")],
    }
    attrs = {tag: PirAttr(tag, value) for tag, value in values.items()}
    first, second = pir_json.decode(pir_json.encode(pir_program(attrs))).block.ops
    assert first.attrs == attrs
    assert (first.operands, second.operands) == ([None], first.results)
    assert [value.id for value in first.results + second.results] == [1, 2]


def test_nan_is_written_as_paddle_reads_it():
    data = pir_json.encode(pir_program({"value": PirAttr("f64", math.nan)}))
    assert b'"VD":"NAN"' in data
    assert pir_json.encode(pir_json.decode(data.replace(b'"NAN"', b'"NaN"'))) == data


def test_paddles_spelling_of_a_float_is_kept():
    data = pir_json.encode(pir_program({"a": PirAttr("f64", 1e15)})).replace(b"1000000000000000.0", b"1e+15")
    assert pir_json.encode(pir_json.decode(data)) == data


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_every_pir_version_loads(version, tmp_path):
    path = model_copy("json", tmp_path)
    path.write_bytes(path.read_bytes().replace(b'"version":4', b'"version":%d' % version))
    assert modelio.load(path).ir.version == version


def test_value_names_are_unique_and_prefer_given_names():
    ir = modelio.load(report("json").model).ir
    conv = next(op for op in ir.block.ops if op.name == "pd_op.conv2d")
    (fetch,) = pir.fetch_ops(ir)
    names = pir.value_names(ir)
    assert [names[value] for value in conv.operands] == ["x", "conv2d_0.w_0"]
    assert names[conv.results[0]] == f"conv2d_{conv.results[0].id}"
    assert names[fetch.operands[0]] == "fetch_name_0"
    ir.block.ops.append(
        PirOp("builtin.shadow_output", fetch.operands, attrs={"output_name": PirAttr("str", names[conv.results[0]])})
    )
    names = pir.value_names(ir)
    assert names[fetch.results[0]] == "fetch_name_0"
    assert len(set(names.values())) == len(names)


def weights_only(params, kind=VarKind.DENSE, **layout):
    variables = {
        name: VarDesc(name, kind, array.dtype.name, array.shape, persistable=True) for name, array in params.items()
    }
    return Program(ProgramDesc([BlockDesc(vars=variables)]), params, "fluid", layout=FileLayout(**layout))


@pytest.mark.parametrize("weights_file", [None, "__params__", "any name"])
def test_every_dtype_and_shape_survives(weights_file, tmp_path):
    params = {f"scope/{name}": np.arange(6).reshape(2, 3).astype(dtypes.to_numpy(name)).T for name in dtypes.TO_DESC}
    params |= {"scalar": np.array(2.5), "empty": np.zeros((0, 3), "int32"), "big-endian": np.arange(3, dtype=">i4")}
    modelio.save(weights_only(params, weights_file=weights_file), tmp_path / "model")
    loaded = modelio.load(tmp_path / "model")
    assert loaded.layout.weights_file == weights_file
    for name, array in params.items():
        assert loaded.params.spec(name) == (array.shape, array.dtype.name)
        assert loaded.params[name].tolist() == array.tolist()


def test_a_record_has_paddles_layout(tmp_path):
    modelio.save(weights_only({"w": np.array([1.5, 2], "float32")}), tmp_path)
    assert (tmp_path / "__params__").read_bytes() == struct.pack("<IQIi4s2f", 0, 0, 0, 4, b"\x08\x05\x10\x02", 1.5, 2)


def test_selected_rows_read_as_their_dense_tensor(tmp_path):
    modelio.save(weights_only({"w": np.ones((3, 1), "float32")}, VarKind.SELECTED_ROWS), tmp_path / "a")
    assert modelio.load(tmp_path / "a").params["w"].tolist() == [[1], [1], [1]]
    record = struct.pack("<IQ3qIi6s2f", 0, 2, 2, 0, 3, 0, 6, b"\x08\x05\x10\x02\x10\x01", 7, 5)
    (tmp_path / "a/__params__").write_bytes(record)
    assert modelio.load(tmp_path / "a").params["w"].tolist() == [[5], [0], [7]]
    modelio.save(tmp_path / "a", tmp_path / "b")
    assert (tmp_path / "b/__params__").read_bytes() == record


def test_large_arrays_are_written_in_pieces(monkeypatch):
    monkeypatch.setattr("modelio.model.params._CHUNK", 16)
    array = np.arange(90, dtype="int32").reshape(1, 9, 10).swapaxes(1, 2)
    chunks = list(array_chunks(array))
    assert b"".join(chunks) == array.tobytes() and max(map(len, chunks)) <= 16


def test_quantized_weights_may_be_declared_as_floats(tmp_path):
    program = weights_only({"w": np.ones(2, "float32")})
    program.params.put("w", np.ones(2, "int8"))
    modelio.save(program, tmp_path)
    assert modelio.load(tmp_path).params.spec("w").dtype == "int8"


def test_a_model_without_parameters_needs_no_weights_file(tmp_path):
    value = PirValue(1, PirType("dense", "int64", (-1,)))
    data = PirOp("pd_op.data", [], [value], {"name": PirAttr("str", "x")})
    modelio.save(Program(PirProgram(PirBlock(ops=[data])), {}, "json"), tmp_path / "m.json")
    assert list(contents(tmp_path)) == ["m.json"]
    assert json.loads((tmp_path / "m.json").read_bytes())["base_code"] == {
        "magic": "pir",
        "trainable": True,
        "version": 1,
    }
    assert modelio.load(tmp_path).inputs == [TensorSpec("x", (-1,), "int64")]


@pytest.mark.parametrize("format", FORMATS)
def test_a_copy_is_independent(format):
    program = modelio.load(report(format).model)
    before, copy = repr(program.ir), program.copy()
    for op in copy.ir.block.ops if format == "json" else copy.ir.blocks[0].ops:
        for attr in op.attrs.values():
            if isinstance(attr.value, list):
                attr.value.append(0)
    del copy.params["conv2d_0.w_0"]
    assert repr(program.ir) == before != repr(copy.ir) and "conv2d_0.w_0" in program.params


@pytest.mark.parametrize("version, suffix", [("1.8.5", ".pdmodel"), ("2.6.2", ".pdmodel"), ("3.3.1", ".json")])
def test_a_training_program_keeps_its_checkpoints(version, suffix, tmp_path):
    prefix = training_copy(f"adam_lr_change/{version}", tmp_path)
    modelio.save(prefix, tmp_path / f"copy{suffix}")
    assert (tmp_path / f"copy{suffix}").read_bytes() == prefix.with_suffix(suffix).read_bytes()
    for ending in (".pdparams", ".pdopt"):
        old, new = (pickle.loads((tmp_path / f"{stem}{ending}").read_bytes()) for stem in ("before", "copy"))
        np.testing.assert_equal({key: new[key] for key in new if "@@" not in key}, old)
