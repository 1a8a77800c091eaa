"""The stand-in for an array while a function is traced, and the primitives that every rule uses."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from modelio.converters.canonical.ir import Slot, Value, constant
from modelio.converters.dygraph.numpy_tracing.graph import current, refuse
from modelio.model import dtypes

# NumPy's function or ufunc -> our version of it. The modules of rules fill this.
RULES: dict[Any, Callable[..., Any]] = {}
# Paddle has no kernels for wide unsigned integers, and few for the narrow types.
_STORED_AS = {"uint16": "int32", "uint32": "int64", "uint64": "int64"}
_COMPUTED_AS = {"int8": "int32", "uint8": "int32", "int16": "int32", "float16": "float32", "bool": "int32"}
_METHODS = """all any argmax argmin argsort clip copy cumprod cumsum dot max mean min nonzero prod ravel repeat round
    squeeze std sum swapaxes take var""".split()
Shape = tuple[int, ...]  # -1 is dynamic


def implements(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(rule: Callable[..., Any]) -> Callable[..., Any]:
        RULES.update(dict.fromkeys(functions, rule))
        return rule

    return register


def _operator(ufunc: np.ufunc, *, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Tracer, *others: Any) -> Any:
        if self.weak and ufunc is np.multiply and isinstance(others[0], list | tuple | str):
            self._escape()  # a repetition, not a product
        operands = [lift(item) for item in ((*others, self) if reflected else (self, *others))]
        if not all(item.weak for item in operands):
            return RULES[ufunc](*operands)
        if ufunc in (np.add, np.subtract, np.multiply, np.negative):  # Python's bools count as integers
            operands = [weakly(cast(item, "int64")) if item.dtype == bool else item for item in operands]
        result = RULES[ufunc](*operands)
        return tuple(map(weakly, result)) if isinstance(result, tuple) else weakly(result)

    return method


class Tracer:
    """`weak` marks a Python number, which adopts the dtype of the array it meets. `base` is what it is a view of."""

    def __init__(self, value: Value, dtype: Any, *, weak: bool = False, base: object = None) -> None:
        self.value, self.dtype, self.weak, self.base = value, np.dtype(dtype), weak, base
        self.block = current().blocks[0 if value.const is not None else -1]

    @property
    def dims(self) -> Shape:
        return self.value.shape or ()

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(self.dim(axis) for axis in range(self.ndim))

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def T(self) -> Tracer:
        return RULES[np.transpose](self)

    def dim(self, axis: int) -> Any:
        """The size of an axis: an int if it is fixed."""
        if self.dims[axis] >= 0:
            return self.dims[axis]
        shape, axis = emit("shape64", [self], "int64", (self.ndim,)), axis % self.ndim
        bounds = [vector([axis]), vector([axis + 1])]
        return weakly(emit("slice", [shape, *bounds], "int64", (), axes=[0], infer_flags=[1], decrease_axis=[0]))

    def astype(self, dtype: Any, copy: bool = True) -> Tracer:  # noqa: ARG002
        return Tracer(cast(self, dtype).value, dtype)

    def reshape(self, *shape: Any, **options: Any) -> Tracer:
        return call_rule(np.reshape, self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Tracer:
        return RULES[np.transpose](self, (axes[0] if len(axes) == 1 else axes) or None)

    def flatten(self) -> Tracer:
        return RULES[np.copy](RULES[np.ravel](self))

    def item(self) -> Tracer:
        return weakly(RULES[np.reshape](self, ()))

    def call_program(self, program: Any, feeds: dict[str, Any]) -> list[Tracer]:
        """How a `Program` that is called on traced arrays becomes part of the graph."""
        return RULES["program"](program, feeds)

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return lambda *args, **kwargs: call_rule(getattr(np, name), self, *args, **kwargs)
        if name == "tolist":
            refuse("`.tolist()` takes an array's values", "tensor-escape")
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        refuse(f"`ndarray.{name}` is not supported")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return call_rule(ufunc if method == "__call__" else getattr(ufunc, method), *inputs, **options)

    def __array_function__(self, function: Any, _types: Any, args: Any, kwargs: Any) -> Any:
        return call_rule(function, *args, **kwargs)

    def __getitem__(self, index: Any) -> Tracer:
        return RULES["getitem"](self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        refuse("an array is changed in place, in code that cannot be converted", "aliased-write")

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        if self.dims[0] < 0:
            refuse("Python needs the length of a dynamic dimension here", "dynamic-dim-as-int")
        return self.dims[0]

    def __iter__(self) -> Iterator[Tracer]:
        return iter([self[index] for index in range(len(self))])

    def __bool__(self) -> NoReturn:
        refuse("Python takes the truth of an array here, where it cannot become a branch", "unconverted-code")

    def _escape(self, *_: Any, **__: Any) -> NoReturn:
        if self.weak and self.dtype.kind == "i":
            refuse("Python needs an integer here, but this one depends on the input", "dynamic-dim-as-int")
        refuse("the values of an array are needed in Python here", "tensor-escape")

    __array__ = __int__ = __float__ = __complex__ = __index__ = __hash__ = _escape

    def __round__(self, digits: int | None = None) -> Tracer:
        rounded = RULES[np.round](self, digits or 0)
        return weakly(cast(rounded, "int64")) if digits is None else rounded

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(self.dims)}>"

    def __format__(self, _spec: str) -> str:
        return repr(self)

    __add__, __radd__ = _operator(np.add), _operator(np.add, reflected=True)
    __sub__, __rsub__ = _operator(np.subtract), _operator(np.subtract, reflected=True)
    __mul__, __rmul__ = _operator(np.multiply), _operator(np.multiply, reflected=True)
    __truediv__, __rtruediv__ = _operator(np.divide), _operator(np.divide, reflected=True)
    __floordiv__, __rfloordiv__ = _operator(np.floor_divide), _operator(np.floor_divide, reflected=True)
    __mod__, __rmod__ = _operator(np.remainder), _operator(np.remainder, reflected=True)
    __divmod__, __rdivmod__ = _operator(np.divmod), _operator(np.divmod, reflected=True)
    __pow__, __rpow__ = _operator(np.power), _operator(np.power, reflected=True)
    __matmul__, __rmatmul__ = _operator(np.matmul), _operator(np.matmul, reflected=True)
    __and__, __rand__ = _operator(np.bitwise_and), _operator(np.bitwise_and, reflected=True)
    __or__, __ror__ = _operator(np.bitwise_or), _operator(np.bitwise_or, reflected=True)
    __xor__, __rxor__ = _operator(np.bitwise_xor), _operator(np.bitwise_xor, reflected=True)
    __lshift__, __rlshift__ = _operator(np.left_shift), _operator(np.left_shift, reflected=True)
    __rshift__, __rrshift__ = _operator(np.right_shift), _operator(np.right_shift, reflected=True)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __eq__, __ne__ = _operator(np.equal), _operator(np.not_equal)
    __neg__, __pos__ = _operator(np.negative), _operator(np.positive)
    __abs__, __invert__ = _operator(np.absolute), _operator(np.invert)


class Unusable:
    """What a variable holds when no single graph value can stand for it. Reading it is refused."""

    def __init__(self, kind: str, message: str) -> None:
        self.kind, self.message, self.place = kind, message, current().statement

    def refuse(self, name: str = "a value") -> NoReturn:
        refuse(f"{name} {self.message}", self.kind, self.place)


def call_rule(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Our version of a NumPy call, or a refusal that names the call or the argument."""
    owner = getattr(function, "__self__", None)
    name = f"np.{owner.__name__}.{function.__name__}" if isinstance(owner, np.ufunc) else _public_name(function)
    if function not in RULES:
        refuse(f"`{name}` is not supported")
    if kwargs.get("order") in ("C", "K"):
        del kwargs["order"]
    try:
        return RULES[function](*args, **{key: value for key, value in kwargs.items() if (key, id(value)) != _NO_OUT})
    except TypeError as error:
        if error.__traceback__ is not None and error.__traceback__.tb_next is None:  # the rule lacks a parameter
            refuse(f"`{name}` is not supported with these arguments: {str(error).partition('() ')[2]}")
        raise


_NO_OUT = ("out", id(None))


def _public_name(function: Any) -> str:
    module = getattr(function, "__module__", None) or "numpy"
    return f"{module.replace('numpy', 'np', 1)}.{function.__name__}"


def is_traced(value: Any) -> bool:
    """Whether a value is a tracer, or a list, tuple, dict or slice that holds one."""
    if isinstance(value, list | tuple):
        return any(map(is_traced, value))
    if isinstance(value, dict):
        return any(map(is_traced, value.values()))
    if isinstance(value, slice):
        return is_traced((value.start, value.stop, value.step))
    return isinstance(value, Tracer) or hasattr(type(value), "__traced__")


def is_arraylike(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.name in dtypes.TO_PIR
    return isinstance(value, Tracer | numbers.Number)


def stored(dtype: Any) -> str:
    name = np.dtype(dtype).name
    if name not in dtypes.TO_PIR or dtypes.is_complex(name):
        refuse(f"arrays of {name} are not supported")
    return _STORED_AS.get(name, name)


def computed(dtype: Any) -> str:
    """The dtype in which Paddle does arithmetic on a dtype."""
    return _COMPUTED_AS.get(stored(dtype), stored(dtype))


def lift(value: Any) -> Tracer:
    """Any array, number or nested list as a tracer."""
    if isinstance(value, Tracer):
        return value
    if isinstance(value, Unusable):
        value.refuse()
    if is_traced(value):
        return RULES[np.stack](value)
    array = np.asarray(value)
    return Tracer(constant(np.array(array, stored(array.dtype))), array.dtype, weak=type(value) in (bool, int, float))


def weakly(tracer: Tracer) -> Tracer:
    """A 0-D tracer as the Python number of its value."""
    wide = {"b": "bool", "f": "float64"}.get(tracer.dtype.kind, "int64")
    return Tracer(cast(tracer, wide).value, wide, weak=True)


def use(tracer: Tracer) -> Value:
    if tracer.block not in current().blocks:
        refuse("an array left a branch or a loop through an object, and not a variable", "container-mutation")
    return tracer.value


def emit(name: str, operands: Sequence[Any], dtype: Any, dims: Sequence[int], /, **attrs: Any) -> Tracer:
    """Add an op with one result. An operand is a tracer or a list of them."""
    slots: list[Slot] = [list(map(use, item)) if isinstance(item, list) else use(item) for item in operands]
    result = Value(dtype=stored(dtype), shape=tuple(dims))
    current().emit(name, slots, [result], attrs)
    return Tracer(result, dtype)


def cast(value: Any, dtype: Any) -> Tracer:
    x, dtype = lift(value), np.dtype(dtype)
    if x.dtype == dtype and not x.weak:
        return x
    if x.value.const is not None:
        return lift(np.asarray(x.value.const.astype(dtype)))
    if x.value.dtype == stored(dtype):
        return Tracer(use(x), dtype)
    return emit("cast", [x], dtype, x.dims, dtype=stored(dtype))


def result_type(*values: Tracer) -> np.dtype[Any]:
    return np.result_type(*(x.dtype.type(0).item() if x.weak else x.dtype for x in values))


def vector(items: Sequence[Any]) -> Tracer:
    """Integers, fixed or traced, as a 1-D int64 tensor."""
    if not is_traced(list(items)):
        return lift(np.array(items, "int64"))
    parts = [cast(RULES[np.reshape](item, ()), "int64") for item in items]
    return emit("stack", [parts], "int64", (len(parts),), axis=0)


def fixed(value: Any, what: str) -> Any:
    """An argument that the graph must know ahead of the run."""
    if is_traced(value):
        refuse(f"{what} cannot depend on the input")
    return value


def dims_of(sizes: Sequence[Any]) -> Shape:
    return tuple(-1 if isinstance(size, Tracer) else int(size) for size in sizes)


def broadcast_dims(*shapes: Shape) -> Shape:
    rank, result = max(map(len, shapes)), []
    for column in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes)):
        sizes = set(column) - {1, -1}
        if len(sizes) > 1:
            raise ValueError(f"operands could not be broadcast together with shapes {' '.join(map(str, shapes))}")
        result.append(sizes.pop() if sizes else min(column))
    return tuple(result)
