import pytest

from modelio.converters.onnx.ir import emit as g
from tests.helpers.random_nets import ops_of


def flattened(net, dtype):
    x = net.image(3)
    sizes = g.cast(g.shape(x), dtype)
    first, last = (g.cast(g.unsqueeze(g.gather(sizes, axis), 0), "int64") for axis in (0, net.pick(2, 3, -1)))
    return g.reshape(x, g.concat([first, g.const([-1]), last], 0))


@pytest.mark.parametrize("seed", range(6))
def test_a_size_is_one_shape_node(seed):
    assert ops_of(lambda net: flattened(net, "int32"), seed) == ["Shape", "Shape", "Concat", "Reshape"]


def test_a_size_that_went_through_a_narrow_type_keeps_its_casts():
    assert "Cast" in ops_of(lambda net: flattened(net, "int8"), 0)
