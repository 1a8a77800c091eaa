import numpy as np
import onnx
import onnxruntime
import pytest

import modelio
from modelio.converters.exporting import files
from tests.helpers.build import legacy_program
from tests.helpers.cases import case, op_cases
from tests.helpers.support import ROOT


def run_file(path, feeds):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    arrays = {name: np.asarray(value) for name, value in feeds.items()}
    arrays |= {f"{name}.lod": np.array(value.lod[-1]) for name, value in feeds.items() if hasattr(value, "lod")}
    names = [output.name for output in session.get_outputs() if not output.name.endswith(".lod")]
    return session.run(names, {value.name: arrays[value.name] for value in session.get_inputs()})


@pytest.mark.parametrize("sample", op_cases()[::25], ids=repr)
def test_an_export_is_standard_and_gives_what_paddle_gave(sample, tmp_path):
    predictor = modelio.Predictor(sample.model, "cpu")
    obstacles = [node.op for node in predictor.placement() if node.device == "numpy"]
    obstacles += ["is complex" for spec in (*predictor.inputs, *predictor.outputs) if "complex" in spec.dtype]
    if obstacles:
        with pytest.raises(modelio.ModelioError, match=obstacles[0]):
            modelio.export_onnx(sample.model, tmp_path / "m.onnx")
        return
    modelio.export_onnx(sample.model, tmp_path / "m.onnx")
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    sample.verify(lambda feeds: run_file(tmp_path / "m.onnx", feeds))


def test_names_and_dynamic_sizes_are_kept(tmp_path):
    modelio.export_onnx(ROOT / "examples/digits", tmp_path / "m.onnx")
    model = onnx.load(tmp_path / "m.onnx")
    (image,), (scores,) = model.graph.input, model.graph.output
    assert (image.name, scores.name) == ("image", "fetch_name_0")
    assert [d.dim_param or d.dim_value for d in image.type.tensor_type.shape.dim] == ["image_dim0", 1, 8, 8]
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 21)]


def test_a_bfloat16_input_stays_bfloat16(tmp_path):
    cast = ("cast", {"X": ["x"]}, {"Out": ["y"]}, {"in_dtype": 22, "out_dtype": 5})
    modelio.export_onnx(legacy_program([cast], {"x": ([3], "bfloat16")}, ["y"]), tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx", providers=["CPUExecutionProvider"])
    bits = np.uint16([0x3F80, 0xC020, 0x3E00])
    x = onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
    assert session.run(None, {"x": x})[0].tolist() == [1, -2.5, 0.125]


def test_offsets_are_inputs_and_last_outputs(tmp_path):
    modelio.export_onnx(case("v1/sequence_reverse_basic").model, tmp_path / "m.onnx")
    graph = onnx.load(tmp_path / "m.onnx").graph
    assert [value.name for value in graph.input] == ["x", "x.lod"]
    assert [value.name for value in graph.output][1:] == [graph.output[0].name + ".lod"]


def test_large_weights_go_to_a_second_file(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "INLINE_BYTES", 1000)
    weight = np.arange(1200, dtype="float32").reshape(2, 600)
    ops = [("matmul_v2", {"X": "x", "Y": "w"}, {"Out": "y"}, {})]
    modelio.export_onnx(legacy_program(ops, {"x": ((-1, 2), "float32")}, ["y"], {"w": weight}), tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx.data").stat().st_size == weight.nbytes > (tmp_path / "m.onnx").stat().st_size
    np.testing.assert_array_equal(run_file(tmp_path / "m.onnx", {"x": np.eye(2, dtype="float32")})[0], weight)


def test_a_file_is_replaced_only_when_asked(tmp_path):
    (tmp_path / "m.onnx").write_text("mine")
    with pytest.raises(modelio.ModelioError, match="already exists"):
        modelio.export_onnx(ROOT / "examples/digits", tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").read_text() == "mine"
    modelio.export_onnx(ROOT / "examples/digits", tmp_path / "m.onnx", overwrite=True)
    assert onnx.load(tmp_path / "m.onnx").graph.node
