from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import modelio
from modelio import inference
from modelio.infer.dropin import predictor as dropin
from modelio.infer.ort import cuda
from tests.helpers.build import legacy_program
from tests.helpers.cases import case
from tests.helpers.support import ROOT

FILES = [ROOT / "examples/digits/model.json", ROOT / "examples/digits/model.pdiparams"]
IMAGES = np.random.default_rng(0).random((4, 1, 8, 8), "float32")


@pytest.fixture(scope="module")
def expected():
    return modelio.Predictor(FILES[0], "cpu", 1).run({"image": IMAGES})[0]


def through_handles(predictor, feeds):
    outputs = [predictor.get_output_handle(name) for name in predictor.get_output_names()]
    for name in predictor.get_input_names():
        handle = predictor.get_input_handle(name)
        handle.reshape(feeds[name].shape)
        handle.copy_from_cpu(np.asarray(feeds[name]))
        handle.set_lod(getattr(feeds[name], "lod", []))
    predictor.run()
    return [handle.copy_to_cpu() for handle in outputs]


@pytest.mark.parametrize("name", ["v1/sequence_reverse_basic", "v2/add_n_three", "v3/svdvals_basic"])
def test_both_forms_of_run_give_paddles_results(name):
    recorded = case(name)
    predictor = inference.create_predictor(inference.Config(str(recorded.model)))
    recorded.verify(lambda feeds: through_handles(predictor, feeds))
    recorded.verify(lambda feeds: [y.numpy() for y in predictor.run([feeds[x] for x in predictor.get_input_names()])])


def test_offsets_come_back():
    recorded = case("v1/sequence_reverse_basic")
    feeds, (want,) = next(recorded.samples())
    predictor = inference.create_predictor(inference.Config(recorded.model))
    (result,) = predictor.run([inference.PaddleTensor(feeds["x"].values, lod=feeds["x"].lod)])
    assert result.lod == predictor.get_output_handle(result.name).lod() == feeds["x"].lod
    assert result.data.float_data() == want.ravel().tolist()


@pytest.mark.parametrize("form", ["files", "prefix", "setters", "copy", "buffers"])
def test_ways_to_name_the_model(form, expected):
    config = inference.Config()
    if form == "setters":
        config.set_params_file(FILES[1])
        config.set_prog_file(FILES[0])
    elif form == "buffers":
        program, params = (file.read_bytes() for file in FILES)
        config.set_model_buffer(program, len(program), params, len(params))
    elif form == "copy":
        config = inference.Config(inference.Config(*FILES))
    else:
        config.set_model(*(FILES if form == "files" else (FILES[0].parent, "model")))
    assert np.array_equal(inference.create_predictor(config).run([IMAGES])[0], expected)


def test_handles_copy_and_clones_keep_their_own(expected):
    pool = inference.PredictorPool(inference.Config(*FILES), 4)
    for n in range(4):
        image = IMAGES[n : n + 1].copy()
        pool.retrieve(n).get_input_handle("image").copy_from_cpu(image)
        image[:] = 0
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: pool.retrieve(n).run(), range(4)))
    for n in range(4):
        handle = pool.retrieve(n).get_output_handle("fetch_name_0")
        handle.copy_to_cpu()[:] = 0
        assert (handle.shape(), handle.type()) == ([1, 10], inference.DataType.FLOAT32)
        np.testing.assert_allclose(handle.copy_to_cpu()[0], expected[n], atol=1e-6)


def test_declared_sizes_do_not_bind(tmp_path):
    program = legacy_program([("relu", {"X": "x"}, {"Out": "y"}, {})], {"x": ((1, 3), "float32")}, ["y"])
    modelio.save(program, tmp_path / "m.pdmodel")
    predictor = inference.create_predictor(inference.Config(tmp_path))
    for shape in [(1, 3), (2, 3), (1, 5), (1, 3)]:
        assert np.array_equal(predictor.run([-np.ones(shape, "float32")])[0], np.zeros(shape))


def test_the_switches_of_deploy_scripts(monkeypatch, expected):
    monkeypatch.setattr(cuda, "problem", lambda *_, **__: "no driver")
    config = inference.Config(*FILES)
    config.enable_use_gpu(500, 0)
    config.enable_tensorrt_engine(
        workspace_size=1 << 25, precision_mode=inference.Config.Precision.Half, use_static=False
    )
    config.collect_shape_range_info("shapes.pbtxt")
    config.enable_tuned_tensorrt_dynamic_shape("shapes.pbtxt", True)
    config.set_trt_dynamic_shape_info({"image": [1]}, {"image": [2]}, {"image": [1]})
    config.set_mkldnn_cache_capacity(10)
    config.enable_mkldnn()
    config.set_cpu_math_library_num_threads(10)
    config.pass_builder().append_pass("interpolate_mkldnn_pass")
    config.switch_ir_optim(False)
    assert config.use_gpu() and config.mkldnn_enabled() and config.tensorrt_engine_enabled() and not config.ir_optim()
    with pytest.warns(modelio.ModelioWarning, match="Running on the CPU.*no driver"):
        predictor = inference.create_predictor(config)
    np.testing.assert_allclose(predictor.run([IMAGES])[0], expected, atol=1e-6)


def test_mistakes_are_explained():
    with pytest.raises(modelio.ModelioError, match="names no model"):
        inference.create_predictor(inference.Config())
    predictor = inference.create_predictor(inference.Config(*FILES))
    with pytest.raises(modelio.ModelioError, match="Did you mean 'image'"):
        predictor.get_input_handle("imag")
    with pytest.raises(modelio.ModelioError, match="No value was given for input 'image'"):
        predictor.run()
    predictor.run([IMAGES])
    with pytest.raises(modelio.ModelioError, match="rank"):
        predictor.run([IMAGES[0]])
    with pytest.raises(modelio.ModelioError, match="no value yet"):
        predictor.get_output_handle("fetch_name_0").copy_to_cpu()


def test_getters_start_as_paddles_do():
    """As recorded from Paddle 3.3.1 and 2.6.2."""
    config = inference.Config()
    assert config.mkldnn_enabled() and config.onednn_enabled() and config.ir_optim()
    assert not config.trt_allow_build_at_runtime() and not config.shape_range_info_collected()
    config.collect_shape_range_info("a")
    config.enable_tuned_tensorrt_dynamic_shape("b")
    config.disable_mkldnn()
    assert config.shape_range_info_collected() and config.trt_allow_build_at_runtime()
    assert (config.shape_range_info_path(), config.mkldnn_enabled()) == ("b", False)


def test_settings_for_a_gpu_are_passed_on_or_named(monkeypatch):
    monkeypatch.setattr(dropin, "choose_gpu", lambda device: 0)
    config = inference.Config(*FILES)
    config.enable_use_gpu(100, 1)
    config.enable_tensorrt_engine(precision_mode=inference.PrecisionType.Half)
    config.set_trt_dynamic_shape_info({"image": [1, 8]}, {"image": [9, 8]}, {"image": [4, 8]})
    config.exp_disable_mixed_precision_ops({"feed", "fetch"})
    inference.InternalUtils.disable_tensorrt_half_ops(config, {"layer_norm"})
    with pytest.warns(modelio.ModelioWarning, match=r"out of half precision, \['layer_norm'\]"):
        options = dropin._options(config)
    ranges = {"image": ((1, 8), (4, 8), (9, 8))}
    assert options == {"device": "cuda:1", "threads": 1, "precision": "fp16", "tensorrt": ranges}
