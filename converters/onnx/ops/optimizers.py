"""One update of a parameter and of its optimizer's state."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.lowering.rules import rule
from modelio.converters.onnx.ops.normalization import widened

Results: TypeAlias = tuple[Tensor | None, ...]
_INERT = ("multi_precision", "min_row_size_to_use_multithread")


def _root(x: Tensor) -> Tensor:
    return g.op("Sqrt", x)


def _working(param: Tensor, master: Tensor | None, grad: Tensor, rate: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """The parameter, its gradient and the rate. Half-precision training keeps a float32 master copy."""
    value = widened(master or param)
    grad = g.reshape(g.cast(grad, value.dtype), g.shape(value))
    return value, grad, g.scalar(1 if rate is None else rate, value.dtype)


def _results(new: Sequence[Tensor | None], old: Sequence[Tensor | None], skip: Tensor | None = None) -> Results:
    """Each new value in the dtype of the variable that it replaces, if the op has that variable."""
    made = [before and after and g.cast(after, before.dtype) for after, before in g.in_step(new, old)]
    if skip is None:
        return tuple(made)
    return tuple(
        before and after and g.where(g.scalar(skip, "bool"), before, after) for after, before in zip(made, old)
    )


def _blend(average: Tensor, value: Tensor, keep: Tensor | float) -> Tensor:
    keep = g.scalar(keep, value.dtype)
    return g.cast(average, value.dtype) * keep + value * (1 - keep)


@rule("sgd", lod="keeps", ignore=_INERT)
def sgd(param: Tensor, learning_rate: Tensor, grad: Tensor, master_param: Tensor | None) -> Results:
    value, grad, rate = _working(param, master_param, grad, learning_rate)
    return _results([value - grad * rate] * 2, [param, master_param])


@rule("momentum", lod="keeps", ignore=_INERT)
def momentum(
    param: Tensor,
    grad: Tensor,
    velocity: Tensor,
    learning_rate: Tensor,
    master_param: Tensor | None,
    *,
    mu: float,
    use_nesterov: bool,
    regularization_method: Literal["", "l2_decay"],
    regularization_coeff: float,
    rescale_grad: float,
) -> Results:
    value, grad, rate = _working(param, master_param, grad, learning_rate)
    grad = grad if rescale_grad == 1 else grad * rescale_grad
    grad = grad + value * regularization_coeff if regularization_method else grad
    speed = g.cast(velocity, value.dtype) * mu + grad
    value = value - (grad + speed * mu if use_nesterov else speed) * rate
    return _results([value, speed, value], [param, velocity, master_param])


@rule("adam", "adamw", lod="keeps", ignore=_INERT)
def adam(
    param: Tensor,
    grad: Tensor,
    learning_rate: Tensor,
    moment1: Tensor,
    moment2: Tensor,
    moment2_max: Tensor | None,
    beta1_pow: Tensor,
    beta2_pow: Tensor,
    master_param: Tensor | None,
    skip_update: Tensor | None,
    beta1: Tensor,
    beta2: Tensor,
    epsilon: Tensor,
    *,
    lazy_mode: bool,
    use_global_beta_pow: bool,
    amsgrad: bool,
    lr_ratio: float = 1.0,
    coeff: float = 0.0,
    with_decay: bool = False,
    corrects_epsilon: bool = True,
) -> Results:
    """With `lazy_mode`, the rows that have no gradient stay as they are. 1.x does not correct epsilon for bias."""
    value, grad, rate = _working(param, master_param, grad, learning_rate)
    rate = rate * lr_ratio
    value = value - value * (rate * coeff) if with_decay else value
    first, second = _blend(moment1, grad, beta1), _blend(moment2, grad * grad, beta2)
    highest = g.maximum(second, g.cast(moment2_max, value.dtype)) if amsgrad and moment2_max else None
    correction = _root(1 - g.scalar(beta2_pow, value.dtype))
    floor = g.scalar(epsilon, value.dtype)
    if corrects_epsilon:
        floor = floor * correction
    size = rate * correction / (1 - g.scalar(beta1_pow, value.dtype))
    new = [value - first / (_root(highest or second) + floor) * size, first, second, highest or moment2_max]
    if lazy_mode:
        touched = g.any_(grad, range(1, grad.rank), keepdim=True)
        pairs = zip(new, (value, moment1, moment2, moment2_max))
        new = [after and before and g.where(touched, after, g.cast(before, after.dtype)) for after, before in pairs]
    for power, beta in ((beta1_pow, beta1), (beta2_pow, beta2)):
        new.append(power if use_global_beta_pow else power * g.scalar(beta, power.dtype))
    old = [param, moment1, moment2, moment2_max, beta1_pow, beta2_pow, master_param]
    return _results([*new, new[0]], old, skip_update)


@rule("adadelta", lod="keeps", ignore=_INERT)
def adadelta(
    param: Tensor,
    grad: Tensor,
    avg_squared_grad: Tensor,
    avg_squared_update: Tensor,
    learning_rate: Tensor | None,
    master_param: Tensor | None,
    *,
    rho: float,
    epsilon: float,
) -> Results:
    """The versions that give it no learning rate work the update out a second time, from the new average."""
    value, grad, rate = _working(param, master_param, grad, learning_rate)
    squares = _blend(avg_squared_grad, grad * grad, rho)
    update = _root((g.cast(avg_squared_update, value.dtype) + epsilon) / (squares + epsilon)) * grad
    updates = _blend(avg_squared_update, update * update, rho)
    value = value - (update * rate if learning_rate else _root((updates + epsilon) / (squares + epsilon)) * grad)
    return _results([value, squares, updates, value], [param, avg_squared_grad, avg_squared_update, master_param])


@rule("adagrad", "decayed_adagrad", lod="keeps", ignore=_INERT)
def adagrad(
    param: Tensor,
    grad: Tensor,
    moment: Tensor,
    learning_rate: Tensor,
    master_param: Tensor | None = None,
    *,
    epsilon: float,
    decay: float | None = None,
) -> Results:
    value, grad, rate = _working(param, master_param, grad, learning_rate)
    squares = g.cast(moment, value.dtype) + grad * grad if decay is None else _blend(moment, grad * grad, decay)
    value = value - grad * rate / (_root(squares) + epsilon)
    return _results([value, squares, value], [param, moment, master_param])


@rule("adamax", lod="keeps", ignore=_INERT)
def adamax(
    param: Tensor,
    grad: Tensor,
    learning_rate: Tensor,
    moment: Tensor,
    inf_norm: Tensor,
    beta1_pow: Tensor,
    master_param: Tensor | None,
    *,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> Results:
    value, grad, rate = _working(param, master_param, grad, learning_rate)
    first = _blend(moment, grad, beta1)
    highest = g.maximum(abs(grad), g.cast(inf_norm, value.dtype) * beta2 + epsilon)
    value = value - first / highest * (rate / (1 - g.scalar(beta1_pow, value.dtype)))
    return _results([value, first, highest, value], [param, moment, inf_norm, master_param])


@rule("rmsprop", lod="keeps", ignore=_INERT)
def rmsprop(
    param: Tensor,
    mean_square: Tensor,
    grad: Tensor,
    moment: Tensor,
    learning_rate: Tensor,
    mean_grad: Tensor | None,
    master_param: Tensor | None,
    *,
    epsilon: float,
    decay: float,
    momentum: float,
    centered: bool,
) -> Results:
    value, grad, rate = _working(param, master_param, grad, learning_rate)
    squares = _blend(mean_square, grad * grad, decay)
    mean = _blend(mean_grad, grad, decay) if centered and mean_grad else None
    variance = squares if mean is None else squares - mean * mean
    step = g.cast(moment, value.dtype) * momentum + grad * rate / _root(variance + epsilon)
    new = [value - step, step, squares, mean or mean_grad, value - step]
    return _results(new, [param, moment, mean_square, mean_grad, master_param])


@rule("lamb", lod="keeps", ignore=_INERT)
def lamb(
    param: Tensor,
    grad: Tensor,
    learning_rate: Tensor,
    moment1: Tensor,
    moment2: Tensor,
    beta1_pow: Tensor,
    beta2_pow: Tensor,
    master_param: Tensor | None,
    skip_update: Tensor | None,
    *,
    weight_decay: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    always_adapt: bool,
    corrects_bias: bool = True,
) -> Results:
    """1.x does not correct the bias of the moments."""
    value, grad, rate = _working(param, master_param, grad, learning_rate)
    moments = _blend(moment1, grad, beta1), _blend(moment2, grad * grad, beta2)
    first, second = (
        moment / (1 - g.scalar(power, value.dtype)) if corrects_bias else moment
        for moment, power in zip(moments, (beta1_pow, beta2_pow))
    )
    direction = first / (_root(second) + epsilon) + value * weight_decay
    if weight_decay > 0 or always_adapt:
        size, length = (_root(g.reduce("Sum", x * x)) for x in (value, direction))
        rate = rate * g.where((size > 0) & (length > 0), size / length, 1)
    value = value - direction * rate
    new = [value, *moments, beta1_pow * beta1, beta2_pow * beta2, value]
    return _results(new, [param, moment1, moment2, beta1_pow, beta2_pow, master_param], skip_update)
