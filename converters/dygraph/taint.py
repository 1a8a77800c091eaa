"""Which expressions of a function depend on its tensors, judged from the syntax tree alone."""

from __future__ import annotations

import ast
import enum
from collections.abc import Collection, Mapping

from modelio.converters.dygraph.source import own_nodes


class Taint(enum.IntEnum):
    NONE = 0
    DIM = 1  # a dimension that may well be fixed, or a whole shape
    BATCH = 2  # the first dimension, which is usually dynamic
    VALUE = 3


_FIXED_ATTRIBUTES = {"dtype", "ndim", "place", "name", "stop_gradient", "training"}
_FIXED_CALLS = {"isinstance", "type", "hasattr", "callable", "is_tensor", "dim", "ndimension", "keys", "id"}
_CONTAINERS = (ast.List, ast.Tuple, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp)


def called_name(call: ast.Call) -> str:
    """The last part of what a call names: "sqrt" for `math.sqrt(x)`."""
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def root_name(node: ast.expr) -> str:
    """The name that an attribute, subscript or call chain starts from."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return getattr(node, "id", "")


def is_shape(node: ast.expr) -> bool:
    return getattr(node.func if isinstance(node, ast.Call) else node, "attr", "") == "shape"


class Flow:
    """The taint of each local name, over all of its assignments."""

    def __init__(
        self, function: ast.FunctionDef, parameters: Mapping[str, Taint], containers: Collection[str] = ()
    ) -> None:
        self.function = function
        self.nodes = own_nodes(*function.body)
        self.names = dict(parameters)
        self.containers = set(containers)  # Python lists and dicts, whose length and truth are not a tensor's
        before = None
        while before != self.names:
            before = dict(self.names)
            for node in self.nodes:
                self._learn(node)

    def _learn(self, node: ast.AST) -> None:
        if isinstance(node, ast.Assign):
            for target in node.targets:
                self._assign(target, node.value)
        elif isinstance(node, ast.AugAssign | ast.AnnAssign | ast.NamedExpr) and node.value is not None:
            self._assign(node.target, node.value)
        elif isinstance(node, ast.For | ast.comprehension):
            self._iterate(node.target, node.iter)
        elif (
            isinstance(node, ast.Call)
            and called_name(node) in ("append", "extend")
            and node.args
            and root_name(node) in self.containers
        ):
            self._raise_to(ast.Name(root_name(node)), self.of(node.args[0]))

    def _assign(self, target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple) and len(target.elts) == len(value.elts):
            for pair in zip(target.elts, value.elts):
                self._assign(*pair)
            return
        if isinstance(target, ast.Name) and isinstance(value, _CONTAINERS):
            self.containers.add(target.id)
        if isinstance(target, ast.Tuple) and is_shape(value) and self.of(value) and target.elts:
            self._raise_to(target.elts[0], Taint.BATCH)
        self._raise_to(target, self.of(value))

    def _iterate(self, target: ast.expr, source: ast.expr) -> None:
        if isinstance(source, ast.Call) and isinstance(target, ast.Tuple) and source.args:
            if called_name(source) == "enumerate":
                return self._raise_to(target.elts[-1], self.of(source.args[0]))
            if called_name(source) == "zip" and len(source.args) == len(target.elts):
                for item, argument in zip(target.elts, source.args):
                    self._raise_to(item, self.of(argument))
                return None
        return self._raise_to(target, self.of(source))

    def _raise_to(self, target: ast.expr, taint: Taint) -> None:
        if isinstance(target, ast.Name):
            self.names[target.id] = max(taint, self.names.get(target.id, Taint.NONE))
        elif isinstance(target, ast.Tuple | ast.List):
            for item in target.elts:
                self._raise_to(item, taint)

    def read_after(self, statement: ast.stmt, name: str) -> bool:
        """Whether the first line below a statement that mentions a name reads it."""
        end = statement.end_lineno or statement.lineno
        later = [node for node in self.nodes if isinstance(node, ast.Name) and node.id == name and node.lineno > end]
        first_line = min((node.lineno for node in later), default=None)
        updated = {node.target for node in self.nodes if isinstance(node, ast.AugAssign)}
        first = [node for node in later if node.lineno == first_line]
        return any(not isinstance(node.ctx, ast.Store) or node in updated for node in first)

    def values_of(self, name: str) -> list[ast.expr]:
        """What is assigned to a name."""
        assignments = [node for node in self.nodes if isinstance(node, ast.Assign)]
        return [node.value for node in assignments if any(getattr(item, "id", None) == name for item in node.targets)]

    def is_container(self, node: ast.expr) -> bool:
        return isinstance(node, _CONTAINERS) or getattr(node, "id", None) in self.containers

    def of(self, node: ast.AST) -> Taint:
        """How an expression depends on the function's tensors."""
        if isinstance(node, ast.Name):
            return self.names.get(node.id, Taint.NONE)
        if isinstance(node, ast.Attribute):
            if node.attr in _FIXED_ATTRIBUTES:
                return Taint.NONE
            return min(self.of(node.value), Taint.DIM if node.attr in ("shape", "size") else Taint.VALUE)
        if isinstance(node, ast.Subscript) and is_shape(node.value) and self.of(node.value):
            return Taint.BATCH if getattr(node.slice, "value", None) == 0 else Taint.DIM
        if isinstance(node, ast.Compare):
            if all(isinstance(op, ast.Is | ast.IsNot) for op in node.ops):
                return Taint.NONE
            if isinstance(node.ops[0], ast.In | ast.NotIn):
                return self.of(node.left)
        if isinstance(node, ast.Call):
            return self._of_call(node)
        return self._of_parts(node)

    def _of_parts(self, node: ast.AST) -> Taint:
        return max(map(self.of, ast.iter_child_nodes(node)), default=Taint.NONE)

    def _of_call(self, call: ast.Call) -> Taint:
        name, taint = called_name(call), self._of_parts(call)
        if name in _FIXED_CALLS:
            return Taint.NONE
        if name == "len" and call.args:
            return Taint.BATCH if taint is Taint.VALUE and not self.is_container(call.args[0]) else Taint.NONE
        return min(taint, Taint.DIM) if name in ("shape", "numel") else taint

    def steering(self, node: ast.AST) -> Taint:
        """How the tensors decide a condition, or the number of trips of a loop."""
        if isinstance(node, ast.If | ast.While | ast.IfExp | ast.Assert):
            return Taint.NONE if self.is_container(node.test) else self.of(node.test)
        if not isinstance(node, ast.For):
            return Taint.NONE
        source = node.iter
        if isinstance(source, ast.Call) and called_name(source) == "enumerate" and source.args:
            source = source.args[0]
        if isinstance(source, ast.Call):
            return self.of(source) if called_name(source) == "range" else Taint.NONE
        return Taint.BATCH if self.of(source) is Taint.VALUE and not self.is_container(source) else Taint.NONE


def tensor_parameters(function: ast.FunctionDef) -> dict[str, Taint]:
    """The parameters that look like tensors: not `self`, and with no default or annotation of a Python scalar."""
    positional = [*function.args.posonlyargs, *function.args.args]
    defaults = dict(zip(reversed(positional), reversed(function.args.defaults)))
    return {
        parameter.arg: Taint.VALUE
        for parameter in positional
        if parameter.arg not in ("self", "cls")
        and getattr(defaults.get(parameter), "value", None) is None
        and getattr(parameter.annotation, "id", "") not in ("int", "float", "bool", "str")
    }


def module_flows(tree: ast.Module) -> list[Flow]:
    """A flow for each `forward` and `@to_static` function, and for the functions that these pass tensors to.

    In a file with neither, every top-level function counts.
    """
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    pending = [
        function
        for function in functions
        if function.name == "forward" or any("to_static" in ast.unparse(item) for item in function.decorator_list)
    ] or [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    parameters = {function: tensor_parameters(function) for function in pending}
    by_name: dict[str, list[ast.FunctionDef]] = {}
    for function in functions:
        by_name.setdefault(function.name, []).append(function)
    flows = {}
    while pending:
        function = pending.pop()
        flow = flows[function] = Flow(function, parameters[function])
        for call in flow.nodes:
            if not isinstance(call, ast.Call) or called_name(call) == "forward":
                continue
            for callee in by_name.get(called_name(call), []):
                known = parameters.get(callee, {})
                passed = _passed(call, callee, flow)
                raised = {name: taint for name, taint in passed.items() if taint > known.get(name, Taint.NONE)}
                if raised or callee not in parameters:
                    parameters[callee] = known | raised
                    pending.append(callee)
    return list(flows.values())


def _passed(call: ast.Call, callee: ast.FunctionDef, flow: Flow) -> dict[str, Taint]:
    names = [parameter.arg for parameter in callee.args.args if parameter.arg not in ("self", "cls")]
    arguments = dict(zip(names, call.args)) | {item.arg: item.value for item in call.keywords if item.arg}
    return {name: flow.of(value) for name, value in arguments.items()}
