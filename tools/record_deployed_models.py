"""Record a small network as Paddle's deployment tools leave it: record_deployed_models.py OUT_DIR [NAME...]

With 2.6.2 and NumPy 1 it makes each form that PaddleSlim writes, whose passes are Paddle's own. With any release it
makes what the predictor's optimiser saves. Store the cases with tools/opgen/store.py.
"""

import functools
import json
import shutil
import sys
import tempfile
import warnings
import zlib  # noqa: F401  (Paddle 2.6 crashes unless these two come first)
from pathlib import Path

import numpy as np
import setuptools  # noqa: F401

import paddle  # isort: skip
from paddle import nn, static  # isort: skip

sys.path.insert(0, str(Path(__file__).with_name("opgen")))
import caselib

IS_PIR = paddle.__version__.startswith("3")
SUFFIX = ".json" if IS_PIR else ".pdmodel"
SPEC = [static.InputSpec([-1, 2, 6, 6], "float32", "x")]
BATCHES = np.random.RandomState(0).randn(4, 2, 2, 6, 6).astype("float32")
FILES = {"model_filename": "model.pdmodel", "params_filename": "model.pdiparams"}


def network():
    paddle.disable_static()
    paddle.seed(1)
    bias = paddle.ParamAttr(initializer=nn.initializer.Normal(0, 0.5))
    layers = [nn.Conv2D(2, 4, 3, bias_attr=bias), nn.BatchNorm2D(4), nn.ReLU(), nn.Conv2D(4, 4, 3, groups=4)]
    layers += [nn.Hardswish(), nn.Conv2DTranspose(4, 3, 2), nn.AdaptiveAvgPool2D(2), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(12, 8), nn.ReLU(), nn.LayerNorm(8), nn.Linear(8, 5))


def float_model(folder, make_network=network):
    paddle.disable_static()
    net = make_network()
    net.eval()
    paddle.jit.save(net, str(folder / "float/model"), SPEC)
    paddle.enable_static()
    return folder / "float"


class Rows(paddle.io.Dataset):
    def __getitem__(self, index):
        return [BATCHES[index // 2, index % 2]]

    def __len__(self):
        return 8


def post_training(folder, **options):
    from paddle.static.quantization import PostTrainingQuantization

    source = str(float_model(folder))
    x = static.data("x", [-1, 2, 6, 6])
    samples = {"data_loader": paddle.io.DataLoader(Rows(), [x], paddle.CPUPlace(), return_list=False, batch_size=2)}
    quantizer = PostTrainingQuantization(static.Executor(), source, **FILES, **samples, algo="abs_max", **options)
    quantizer.quantize()
    quantizer.save_quantized_model(str(folder), **FILES)


def frozen_to_int8(folder):
    from paddle.base.framework import IrGraph
    from paddle.static.quantization import ConvertToInt8Pass

    post_training(folder / "fake")
    executor = static.Executor()
    program, feeds, fetches = static.load_inference_model(str(folder / "fake/model"), executor)
    graph = IrGraph(paddle.base.core.Graph(program.desc), for_test=True)
    ConvertToInt8Pass(static.global_scope(), paddle.CPUPlace()).apply(graph)
    program = graph.to_program()
    ports = ([program.global_block().var(name) for name in names] for names in (feeds, [v.name for v in fetches]))
    static.save_inference_model(str(folder / "model"), *ports, executor, program=program, clip_extra=False)
    return folder / "fake/model"  # Paddle cannot run int8 weights, but they are the same numbers


def weights_only(folder, **options):
    from paddle.static.quantization import WeightQuantization

    quantizer = WeightQuantization(str(float_model(folder)), **FILES)
    set_attr = paddle.base.framework.Operator._set_attr

    def keeping_fractions(op, name, value):
        """The scales may be NumPy's float32, which Paddle would save as whole numbers."""
        set_attr(op, name, list(map(float, value)) if name.endswith("_quant_scale") else value)

    paddle.base.framework.Operator._set_attr = keeping_fractions
    names = {"save_model_filename": "model.pdmodel", "save_params_filename": "model.pdiparams"}
    kinds = ["conv2d", "depthwise_conv2d", "mul"]
    quantizer.quantize_weight_to_int(
        str(folder), **names, quantizable_op_type=kinds, generate_test_model=True, **options
    )
    for file in (folder / "quantized_model").iterdir():
        shutil.copy(file, folder)
    return folder / "test_model/model"  # only Paddle Lite runs the other; this has the same weights as floats


def half_weights(folder):
    from paddle.static.quantization import WeightQuantization

    source = float_model(folder)
    WeightQuantization(str(source), **FILES).convert_weight_to_fp16(str(folder))
    executor = static.Executor()
    program, feeds, fetches = static.load_inference_model(str(source / "model"), executor)
    for var in program.list_vars():
        if var.persistable and var.name not in ("feed", "fetch"):
            tensor = static.global_scope().find_var(var.name).get_tensor()
            tensor.set(np.array(tensor._as_type(paddle.float16)).astype("float32"), paddle.CPUPlace())
    inputs = [program.global_block().var(name) for name in feeds]
    static.save_inference_model(str(folder / "rounded/model"), inputs, fetches, executor, program=program)
    return folder / "rounded/model"


def aware_training(folder, **options):
    from paddle.quantization import ImperativeQuantAware

    net, quantizer = network(), ImperativeQuantAware(**options)
    quantizer.quantize(net)
    for batch in BATCHES:
        net(paddle.to_tensor(batch))
    net.eval()
    quantizer.save_quantized_model(net, str(folder / "model"), SPEC)


def dynamic_post_training(folder):
    from paddle.quantization import ImperativePTQ

    quantizer, net = ImperativePTQ(), network()
    net.eval()
    net = quantizer.quantize(net)
    for batch in BATCHES:
        net(paddle.to_tensor(batch))
    quantizer.save_quantized_model(net, str(folder / "model"), SPEC)


def configured(folder, *, is_aware):
    from paddle import quantization
    from paddle.quantization import observers, quanters

    kind = quanters.FakeQuanterWithAbsMaxObserver if is_aware else observers.AbsmaxObserver
    config = quantization.QuantConfig(activation=kind(), weight=kind())
    quantizer, net = (quantization.QAT if is_aware else quantization.PTQ)(config), network()
    if not is_aware:
        net.eval()
    net = quantizer.quantize(net)
    for batch in BATCHES:
        net(paddle.to_tensor(batch))
    net.eval()
    paddle.jit.save(quantizer.convert(net), str(folder / "model"), SPEC)


class Activations(nn.Layer):
    """What the optimiser folds into a convolution, a product and a sum."""

    def __init__(self):
        super().__init__()
        self.conv, self.linear = nn.Conv2D(2, 2, 3, padding=1, bias_attr=False), nn.Linear(6, 6)

    def forward(self, x):
        functions = "relu relu6 leaky_relu hardswish hardsigmoid swish mish gelu sigmoid tanh".split()
        functions = [getattr(nn.functional, name) for name in functions]
        functions += [paddle.abs, lambda t: t.clip(-0.5, 1), lambda t: nn.functional.gelu(t, True), lambda t: t * 3]
        parts = []
        for n, function in enumerate(functions):
            y = x * (n + 2) + 1
            parts += [function(part) for part in (self.conv(y), self.linear(y), y @ x, y - x)]
        heads = x.reshape([0, 2, 2, 18]).transpose([0, 2, 1, 3])
        mixed = paddle.matmul(heads * 0.5, heads, transpose_y=True) @ heads
        parts += [nn.functional.relu(self.conv(x) + x), mixed.transpose([0, 2, 1, 3]).reshape([0, 2, 6, 6])]
        return paddle.stack(parts, 1)[:, :, 0, 1]


def optimized(folder, *, onednn, make_network=network):
    source = float_model(folder, make_network)
    config = paddle.inference.Config(str(source / f"model{SUFFIX}"), str(source / "model.pdiparams"))
    config.disable_glog_info()
    if onednn:
        config.enable_mkldnn()
    elif IS_PIR:
        config.disable_mkldnn()
    config.enable_save_optim_model(True)
    paddle.inference.create_predictor(config)
    for file in source.rglob("_optimized.*"):
        shutil.copy(file, folder / f"model{file.suffix}")
    return source / "model"


# Each writes folder/model, and may return another model that Paddle is to compute the outputs with.
MAKERS = {
    "optimized": functools.partial(optimized, onednn=False),
    "optimized_onednn": functools.partial(optimized, onednn=True),
    "optimized_activations": functools.partial(optimized, onednn=True, make_network=Activations),
}
SLIM = {
    "ptq_fake": post_training,
    "ptq_fake_full": functools.partial(post_training, is_full_quantize=True),
    "ptq_fake_per_tensor": functools.partial(
        post_training, weight_quantize_type="abs_max", activation_quantize_type="moving_average_abs_max"
    ),
    "ptq_onnx": functools.partial(post_training, onnx_format=True),
    "ptq_onnx_full": functools.partial(post_training, onnx_format=True, is_full_quantize=True),
    "ptq_onnx_per_tensor": functools.partial(post_training, onnx_format=True, weight_quantize_type="abs_max"),
    "ptq_int8_weights": frozen_to_int8,
    "weights_int8": weights_only,
    "weights_int8_per_tensor": functools.partial(weights_only, weight_quantize_type="abs_max"),
    "weights_int16": functools.partial(weights_only, weight_bits=16),
    "weights_float16": half_weights,
    "qat_fake": aware_training,
    "qat_fake_per_channel": functools.partial(aware_training, weight_quantize_type="channel_wise_abs_max"),
    "qat_onnx": functools.partial(aware_training, weight_quantize_type="channel_wise_abs_max", onnx_format=True),
    "dynamic_ptq": dynamic_post_training,
    "configured_qat": functools.partial(configured, is_aware=True),
    "configured_ptq": functools.partial(configured, is_aware=False),
}


def record(folder, name, maker, say):
    with tempfile.TemporaryDirectory() as scratch:
        reference = maker(Path(scratch)) or Path(scratch, "model")
        paddle.enable_static()
        with static.scope_guard(static.Scope()):
            executor = static.Executor(paddle.CPUPlace())
            program, feeds, fetches = static.load_inference_model(str(reference), executor)
            samples = [{"x": BATCHES[0]}, {"x": BATCHES[1][:1] * 1.5}]
            outputs = [executor.run(program, sample, fetches) for sample in samples]
        folder.mkdir(parents=True, exist_ok=True)
        for suffix in (SUFFIX, ".pdiparams"):
            shutil.copy(Path(scratch, f"model{suffix}"), folder)
    saved = (folder / f"model{SUFFIX}").read_bytes()
    ops = (
        caselib.pir_ops(json.loads(saved), set()) if IS_PIR else caselib.program_ops(static.deserialize_program(saved))
    )
    caselib.write_case(
        str(folder), paddle.__version__, f"model{SUFFIX}", ops, feeds, samples, outputs, 1e-4, 1e-5, name
    )
    say("ok")


def main(out, *names):
    warnings.simplefilter("ignore")
    caselib.neutral_callstack(paddle.base.framework)
    for name, maker in (MAKERS if IS_PIR else MAKERS | SLIM).items():
        if not names or name in names:
            folder = Path(out, f"v{paddle.__version__[0]}", f"deployed_{name}_{paddle.__version__.replace('.', '')}")
            print(name, *caselib.in_child(functools.partial(record, folder, name, maker), 60), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
