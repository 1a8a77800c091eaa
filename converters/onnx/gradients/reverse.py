"""The walk from results back to operands, and the tables of rules that it follows."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TypeAlias

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.builder import active
from modelio.converters.onnx.ir.graph import OWN_DOMAIN, Node, Tensor
from modelio.converters.onnx.lowering.lower import OpError
from modelio.errors import UnsupportedError
from modelio.model import dtypes
from modelio.registry import Registry

# (node, the gradient of its first result, n) -> the gradient of operand n, or None for zero
Derivative: TypeAlias = Callable[[Node, Tensor, int], Tensor | None]
# (node, the gradient of each result, distinct tensors that it reads) -> the gradient of each of those
JointDerivative: TypeAlias = Callable[[Node, list[Tensor | None], list[Tensor]], Sequence[Tensor | None]]

_DERIVATIVES: Registry[Derivative] = Registry("derivative")
_JOINT: Registry[JointDerivative] = Registry("derivative")
_FLAT = frozenset(["Floor", "Ceil", "Round", "Sign", "RandomUniformLike"])


def derivative(ops: str) -> Callable[[Derivative], Derivative]:
    """Register the rule of these ONNX ops. It runs once per operand; the builder merges the shared work."""
    return _DERIVATIVES.register(*ops.split())


def joint_derivative(ops: str) -> Callable[[JointDerivative], JointDerivative]:
    return _JOINT.register(*ops.split())


def differentiable_primitives() -> set[str]:
    return {*_DERIVATIVES, *_JOINT}


def operand(node: Node, n: int = 0) -> Tensor:
    tensor = node.inputs[n]
    assert tensor is not None
    return tensor


def optional_operand(node: Node, n: int) -> Tensor | None:
    return node.inputs[n] if n < len(node.inputs) else None


def watch(x: Tensor) -> Tensor:
    """x as a tensor of its own that is never folded, so that what is computed from it can be told apart.

    A lowering rule that looks back at what made its operand must stop at an Identity that has attributes.
    """
    copy = Tensor(x.dtype, x.shape, is_sequence=x.is_sequence, lod=x.lod)
    return active().append(Node("Identity", [x], [copy], {"watched": True}))[0]


def with_gradient(y: Tensor, xs: Sequence[Tensor], rule: Derivative) -> Tensor:
    """y, differentiated by `rule` as if one node had made it of `xs`. With no `xs`, no gradient passes."""
    if y.const is not None or not dtypes.is_float(y.dtype):
        return y
    return active().append(Node("Identity", [y, *xs], [Tensor(y.dtype, y.shape, lod=y.lod)], {"rule": rule}))[0]


def detach(x: Tensor) -> Tensor:
    return with_gradient(x, [], _identity)


@derivative("Identity")
def _identity(node: Node, dy: Tensor, n: int) -> Tensor | None:
    if "rule" not in node.attrs:
        return dy
    rule: Derivative = node.attrs["rule"]
    return rule(Node(node.op, node.inputs[1:], node.outputs, {}), dy, n - 1)


def _differentiated(node: Node) -> list[tuple[int, Tensor]]:
    """The operands that the node's derivative is asked about, with their positions."""
    places = [(n, x) for n, x in enumerate(node.inputs) if x is not None]
    if node.domain == OWN_DOMAIN:  # Guard and Exact give their first operand
        return places[:1]
    return places[1:] if "rule" in node.attrs else places


def _sources(node: Node) -> list[Tensor]:
    """The tensors that a gradient can pass on to."""
    if node.op in _FLAT and not node.domain:
        return []
    tensors = node.reads() if node.subgraphs() else [x for _, x in _differentiated(node)]
    return [tensor for tensor in tensors if dtypes.is_float(tensor.dtype)]


def _path(ys: Collection[Tensor], xs: Collection[Tensor]) -> list[tuple[Node, list[Tensor]]]:
    """The nodes between `xs` and `ys` in running order, each with its operands that depend on `xs`."""
    oldest = min(x.node.serial if x.node else -1 for x in xs)
    sources: dict[Node, list[Tensor]] = {}
    pending = list(ys)
    while pending:
        node = pending.pop().node
        if node is not None and node.serial > oldest and node not in sources:
            sources[node] = _sources(node)
            pending += sources[node]
    varying, path = set(xs), []
    for node in sorted(sources, key=lambda node: node.serial):
        if operands := [tensor for tensor in dict.fromkeys(sources[node]) if tensor in varying]:
            varying.update(node.outputs)
            path.append((node, operands))
    return path


def vjp(ys: Sequence[Tensor], dys: Sequence[Tensor | None], xs: Sequence[Tensor]) -> list[Tensor | None]:
    """The gradients of sum(y * dy) over all `ys`, for each of `xs`. None stands for zeros."""
    gradients: dict[Tensor, Tensor] = {}

    def add(x: Tensor, dx: Tensor | None) -> None:
        if dx is not None and dtypes.is_float(x.dtype):
            dx = dx if x.shape is None or dx.const is not None else g.assume(dx, x.dims)
            gradients[x] = gradients[x] + dx if x in gradients else dx

    for y, dy in zip(ys, dys, strict=True):
        add(y, dy)
    builder = active()
    outer = builder.origin
    try:
        for node, operands in reversed(_path(gradients, xs) if xs else []):
            if any(y in gradients for y in node.outputs):
                builder.origin = node.origin
                for x, dx in _step(node, [gradients.get(y) for y in node.outputs], operands):
                    add(x, dx)
    except OpError:
        raise
    except UnsupportedError as error:
        raise OpError(f"Cannot take the gradient of {builder.origin or 'the model'}: {error}.") from error
    finally:
        builder.origin = outer
    return [gradients.get(x) for x in xs]


def _step(node: Node, dys: list[Tensor | None], operands: list[Tensor]) -> list[tuple[Tensor, Tensor | None]]:
    if any(tensor.is_sequence for tensor in operands):
        g.refuse("there is no rule for the gradient of a tensor array")
    if node.domain == OWN_DOMAIN:
        return [(operand(node), dys[0])]
    if not node.domain and node.op in _JOINT:
        return list(zip(operands, _JOINT[node.op](node, dys, operands), strict=True))
    if node.domain or node.op not in _DERIVATIVES or dys[0] is None or any(dys[1:]):
        g.refuse("there is no rule for it")
    return [(x, _DERIVATIVES[node.op](node, dys[0], n)) for n, x in _differentiated(node) if x in operands]


def or_zeros(dx: Tensor | None, x: Tensor) -> Tensor:
    return g.full_like(x, 0) if dx is None else dx


def respelled(ops: str) -> Callable[[Callable[[Node], Sequence[Tensor]]], JointDerivative]:
    """Register a function that computes a node's results with other primitives, to differentiate in its place."""

    def register(respell: Callable[[Node], Sequence[Tensor]]) -> JointDerivative:
        def rule(node: Node, dys: list[Tensor | None], xs: list[Tensor]) -> list[Tensor | None]:
            watched = {x: watch(x) for x in xs}
            inputs = [x and watched.get(x, x) for x in node.inputs]
            ys = respell(Node(node.op, inputs, node.outputs, node.attrs, node.origin))
            return vjp(ys[: len(dys)], dys, list(watched.values()))

        return joint_derivative(ops)(rule)

    return register
