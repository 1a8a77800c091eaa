"""Save 2.x training programs whose `cond` branch draws random numbers: record_random_branches.py OUT_DIR

Run it with Paddle 2.6.2, and pack OUT_DIR as tests/data/random_branches.tar.xz. In each, `out` is linear in `w`
where x sums to more than 0, so the gradient of its sum is out / w, whatever was drawn.
"""

import sys
import zlib  # noqa: F401  (Paddle 2.6 crashes unless these two come first)

import setuptools  # noqa: F401

import paddle  # isort: skip

BRANCHES = {
    "poisson": lambda x, w: w * paddle.poisson(x),
    "poisson_with_gradient": lambda x, w: w * paddle.poisson(w * x),
    "uniform": lambda x, w: w * x * paddle.rand([64]),
    "dropout": lambda x, w: paddle.nn.functional.dropout(w * x, 0.25),
    "pixel_shuffle": lambda x, w: paddle.nn.functional.pixel_shuffle((w * x).reshape([1, 64, 1, 1]), 8).reshape([64]),
}


def record(branch, prefix):
    main, startup = paddle.static.Program(), paddle.static.Program()
    with paddle.static.program_guard(main, startup), paddle.utils.unique_name.guard():
        x = paddle.static.data("x", [64], "float32")
        w = paddle.create_parameter([64], "float32", "w", default_initializer=paddle.nn.initializer.Constant(2.0))
        chosen = paddle.static.nn.cond(x.sum() > 0, lambda: branch(x, w), lambda: w * 3)
        out = paddle.assign(chosen, main.global_block().create_var(name="out", shape=[64], dtype="float32"))
        paddle.optimizer.SGD(0.0).minimize(out.sum())
    paddle.static.Executor().run(startup)
    for op in (op for block in main.blocks for op in block.ops):
        op._remove_attr("op_callstack")
    paddle.static.save(main, prefix)


if __name__ == "__main__":
    paddle.enable_static()
    for name, function in BRANCHES.items():
        record(function, f"{sys.argv[1]}/{name}/model")
