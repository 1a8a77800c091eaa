"""Syntax-tree rules: the shapes of code that convert wrongly. They need no Paddle and run nothing."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping

from modelio.converters.dygraph.kinds import Suspect, Weight
from modelio.converters.dygraph.source import Place, assigned_names, own_nodes
from modelio.converters.dygraph.taint import Flow, Taint, called_name, is_shape, root_name

MUTATORS = {"update", "extend", "insert", "remove", "clear", "setdefault", "add", "discard", "reverse", "popitem"}
_DECIDING_BUILTINS = {"max": "maximum", "min": "minimum", "sorted": "sort", "any": "any", "all": "all"}  # and Paddle's
_MODE_TESTS = {"in_dynamic_mode", "in_dygraph_mode", "in_to_static_mode"}
_PYTHON_TYPES = {"tuple", "list", "dict", "str", "set"}
_ESCAPING_CALLS = {"numpy", "item", "tolist", "float", "int", "bool"}
_CLOCKS = {"time", "secrets", "uuid", "datetime"}


class Rules:
    """The rules, on one function.

    `observed` says how eager runs saw the inputs steer each condition and loop, by line. Without it the
    rules go by the syntax.
    """

    def __init__(self, file: str, flow: Flow, observed: Mapping[int, Taint] | None = None) -> None:
        self.file, self.flow, self.observed = file, flow, observed
        self.found: list[Suspect] = []

    def rules(self) -> list[Callable[[ast.AST], None]]:
        return [
            self.steered_block,
            self.hidden_decision,
            self.dynamic_dim,
            self.python_number,
            self.mode_test,
            self.guarded_code,
            self.randomness,
            self.shared_loop_variable,
        ]

    def apply(self) -> list[Suspect]:
        for rule in self.rules():
            for node in self.flow.nodes:
                rule(node)
        return self.found

    def report(
        self,
        node: ast.AST,
        kind: str,
        message: str,
        weight: Weight = Weight.LIKELY,
        *,
        quiet: bool = False,
        provable: bool = False,
        fix: str = "",
    ) -> None:
        place = Place(self.file, getattr(node, "lineno", 0))
        self.found.append(Suspect(kind, place, message, weight, quiet, provable, fix))

    def steering(self, node: ast.AST) -> Taint:
        taint = self.flow.steering(node)
        if self.observed is None or not isinstance(node, ast.If | ast.IfExp | ast.While | ast.For | ast.Assert):
            return taint
        seen = self.observed.get(node.lineno)
        if seen is None:
            return taint
        if seen is Taint.NONE:
            return Taint.NONE
        return taint or seen

    def steered_block(self, node: ast.AST) -> None:
        """What must not happen under a condition, or in a loop, that a tensor steers."""
        if isinstance(node, ast.For | ast.While) and node.orelse:
            inside = own_nodes(*node.body)
            if any(isinstance(item, ast.Break) for item in inside) and any(map(self.steering, [node, *inside])):
                where = ast.Pass(lineno=self._line_of_else(node))
                message = "this `else` belongs to a loop that a tensor can `break`"
                self.report(where, "loop-semantics", message, provable=True)
        taint = self.steering(node)
        if isinstance(node, ast.Assert) and taint is Taint.VALUE:
            self.report(node, "raise-or-assert", "this assertion tests a tensor's values", Weight.HINT)
        if not taint or not isinstance(node, ast.If | ast.For | ast.While):
            return
        quiet = taint is Taint.DIM
        for statement in [*node.body, *node.orelse]:
            if isinstance(statement, ast.Raise):
                # In a run, a size that the code rejects is outside the model's domain.
                hidden = quiet or (taint is Taint.BATCH and self.observed is not None)
                self.report(statement, "raise-or-assert", "the input decides whether this is raised", quiet=hidden)
        local = assigned_names(*node.body, *node.orelse)
        for item in own_nodes(*node.body, *node.orelse):
            if isinstance(item, ast.Delete) and isinstance(item.targets[0], ast.Subscript):
                message = "an item is deleted under a tensor's control"
                self.report(item, "container-mutation", message, quiet=quiet, provable=True)
            elif (
                isinstance(item, ast.Expr) and isinstance(call := item.value, ast.Call) and root_name(call) not in local
            ):
                name = ast.unparse(call.func)
                if isinstance(call.func, ast.Attribute) and call.func.attr in MUTATORS:
                    message = f"`{name}` changes a Python container under a tensor's control"
                    self.report(item, "container-mutation", message, quiet=quiet, provable=True)
                elif called_name(call) != "print":
                    message = f"`{name}` is called for its side effect under a tensor's control"
                    self.report(item, "container-mutation", message, Weight.HINT, quiet=True)

    def shared_loop_variable(self, node: ast.AST) -> None:
        """Paddle 2.6 updates a loop's variables in place, and with them any other name for the same tensor."""
        if not isinstance(node, ast.For | ast.While) or not self.steering(node):
            return
        for item in self.flow.nodes:
            if isinstance(item, ast.Assign) and item.lineno < node.lineno and isinstance(item.value, ast.Name):
                names = {item.value.id, *assigned_names(item)}
                if self.flow.of(item.value) and len(names & assigned_names(*node.body)) == 1:
                    message = f"`{'` and `'.join(sorted(names))}` are one tensor, and a loop updates one of them"
                    fix = f"make a copy: `{item.value.id}.clone()`"
                    self.report(item, "aliased-write", message, Weight.HINT, quiet=True, fix=fix)

    def _line_of_else(self, loop: ast.For | ast.While) -> int:
        lines = range(loop.orelse[0].lineno, loop.lineno, -1)
        return next((line for line in lines if Place(self.file, line).text().startswith("else")), loop.lineno)

    def hidden_decision(self, node: ast.AST) -> None:
        """A tensor's truth is taken where Paddle's converter does not look."""
        taint, message, fix = Taint.NONE, "", ""
        if isinstance(node, ast.Compare) and len(node.ops) > 1:
            taint, message = self.flow.of(node), "a chained comparison takes the truth of a tensor"
            fix = "write `a < x and x < b`"
        elif isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.In | ast.NotIn):
            taint = Taint.VALUE if self.flow.of(node) is Taint.VALUE else Taint.NONE
            message = "`in` compares a tensor in Python"
            fix = "compare with a tensor of the values: `(x == values).any()`"
        elif isinstance(node, ast.comprehension) and node.ifs:
            node = node.ifs[0]
            taint, message = self.flow.of(node), "a comprehension filters on a tensor"
            fix = "write a `for` loop with an `if` statement, or multiply by a mask"
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") in _DECIDING_BUILTINS:
            taint, message = self.flow.of(node), f"the builtin `{called_name(node)}` compares tensors in Python"
            fix = f"use `paddle.{_DECIDING_BUILTINS[called_name(node)]}`"
            if any(isinstance(item, ast.Call) and called_name(item) == "tolist" for item in ast.walk(node)):
                return
        elif isinstance(node, ast.If | ast.While) and any(isinstance(item, ast.Yield) for item in self.flow.nodes):
            taint, message = self.steering(node), "a generator decides on a tensor, and generators are not converted"
            fix = "write an ordinary function, and return the result"
        if taint:
            # In a checked run, the capture's own hooks confirm these.
            unsure = self.observed is not None or taint is Taint.DIM
            weight = Weight.HINT if unsure else Weight.LIKELY
            self.report(node, "unconverted-code", message, weight, quiet=unsure, fix=fix)

    def dynamic_dim(self, node: ast.AST) -> None:
        """A dimension is used where only a Python int will do."""
        used, message, fix = None, "", ""
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.In | ast.NotIn):
            used, message = node.left, "a dimension is looked up with `in`"
        elif isinstance(node, ast.Compare) and is_shape(node.left) and isinstance(node.ops[0], ast.Eq | ast.NotEq):
            used, message = node.left, "a whole shape is compared as a Python list"
            fix = "compare one dimension at a time, as in `x.shape[0] == 1`, or drop a test that only validates"
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
            for items, count in ((node.left, node.right), (node.right, node.left)):
                if isinstance(items, ast.List | ast.Tuple):
                    used, message = count, "a dimension repeats a Python list"
                    fix = "repeat a tensor: `paddle.tile(row, [count, 1])`, or `paddle.full([count], value)`"
        elif isinstance(node, ast.Call) and node.args:
            if root_name(node) in ("math", "np", "numpy") or called_name(node) in ("get", "str", "round", "divmod"):
                used, message = node.args[0], f"a dimension is passed to `{ast.unparse(node.func)}`"
        elif isinstance(node, ast.FormattedValue):
            used, message = node.value, "a dimension is formatted as text"
        if used is not None and (taint := self.flow.of(used)) in (Taint.DIM, Taint.BATCH):
            sure = not isinstance(node, ast.FormattedValue) and (taint is Taint.BATCH or _is_spelled_shape(node))
            # Probes of several sizes settle the matter, but they may miss the keys of a lookup.
            quiet = not sure or (self.observed is not None and not _is_lookup(node))
            weight = Weight.LIKELY if sure else Weight.HINT
            self.report(node, "dynamic-dim-as-int", message, weight, quiet=quiet, fix=fix)

    def python_number(self, node: ast.AST) -> None:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Pow | ast.LShift):
            for side, other in ((node.left, node.right), (node.right, node.left)):
                if isinstance(side, ast.Call) and getattr(side.func, "id", "") == "int" and self.flow.of(side):
                    factor = getattr(other, "value", None)
                    if not isinstance(node.op, ast.Mult) or (isinstance(factor, int) and factor >= 2**16):
                        message = "`int()` of a tensor becomes int32, and can overflow"
                        self.report(node, "python-number-semantics", message, fix="write `n.astype('int64')`")
        elif isinstance(node, ast.Assign | ast.Return | ast.BinOp):
            for value in ast.iter_child_nodes(node):
                if (
                    isinstance(value, ast.BoolOp)
                    and self.flow.of(value.values[0]) is Taint.VALUE
                    and not all(isinstance(item, ast.Compare | ast.UnaryOp | ast.BoolOp) for item in value.values)
                ):
                    message = "`and` and `or` on a tensor give a bool in the graph, not one of their operands"
                    fix = "write `a if a != 0 else b` for `a or b`"
                    self.report(value, "python-number-semantics", message, provable=True, fix=fix)

    def mode_test(self, node: ast.AST) -> None:
        if isinstance(node, ast.Compare) and isinstance(call := node.left, ast.Call):
            tests_type = getattr(call.func, "id", "") == "type" and call.args and self.flow.of(call.args[0])
            if tests_type and not _names_python_types(node.comparators[0]):
                message, fix = "a tensor has another `type()` during conversion", "write `paddle.is_tensor(x)`"
                self.report(node, "mode-dependent", message, provable=True, fix=fix)
        elif isinstance(node, ast.Call) and called_name(node) in _MODE_TESTS:
            self.report(node, "mode-dependent", f"`{called_name(node)}()` tells the two modes apart", provable=True)
        elif (
            isinstance(node, ast.Call)
            and called_name(node) in ("isinstance", "hasattr")
            and node.args
            and self.flow.of(node.args[0])
            and not _names_python_types(node.args[-1])
        ):
            message = f"`{called_name(node)}` may answer differently for a value of the graph"
            if ast.unparse(node.args[-1]) == "int" and self.flow.of(node.args[0]) < Taint.VALUE:
                message = "a dynamic dimension is an `int` in eager mode, and a tensor during conversion"
                self.report(node, "mode-dependent", message, Weight.HINT, provable=True, quiet=self.observed is None)
            else:
                self.report(node, "mode-dependent", message, Weight.HINT, quiet=True)

    def guarded_code(self, node: ast.AST) -> None:
        """Code that runs in eager mode only when a guard or the lack of an exception lets it."""
        if isinstance(node, ast.Try) and node.handlers:
            for statement in node.body:
                if self.flow.of(statement):
                    provable = not any(map(self._may_raise_on_values, own_nodes(*node.body)))
                    self.report(statement, "try-except", "a `try` surrounds this tensor code", provable=provable)
                    break
        elif isinstance(node, ast.BoolOp) and self.flow.of(node.values[0]):
            guarded = {item.id for item in ast.walk(node.values[0]) if isinstance(item, ast.Name)}
            for item in own_nodes(*node.values[1:]):
                if isinstance(item, ast.Subscript) and not is_shape(item.value):
                    index = {name.id for name in ast.walk(item.slice) if isinstance(name, ast.Name)}
                    if guarded & index or (root_name(item) in guarded and self.flow.of(node.values[0]) < Taint.VALUE):
                        self.report(node, "eager-short-circuit", f"the left side guards `{ast.unparse(item)}`")

    def _may_raise_on_values(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Call):
            is_python = called_name(node) in _ESCAPING_CALLS or root_name(node) in ("math", "np", "numpy")
            return bool(self.flow.of(node)) and (is_python or ".linalg." in ast.unparse(node.func))
        if isinstance(node, ast.Subscript):
            return bool(self.flow.of(node.slice))
        return isinstance(node, ast.Raise | ast.Assert)

    def randomness(self, node: ast.AST) -> None:
        if not isinstance(node, ast.Call):
            return
        name = ast.unparse(node.func)
        if name.startswith(("random.", "np.random.", "numpy.random.")) or root_name(node) in _CLOCKS:
            # A run sees the shared generators move, so there this only covers fresh generators and clocks.
            unsure = self.observed is not None or root_name(node) in _CLOCKS
            weight = Weight.HINT if unsure else Weight.LIKELY
            self.report(node, "python-random", f"`{name}` is evaluated in Python", weight, quiet=unsure)


def _names_python_types(node: ast.expr) -> bool:
    return all(getattr(item, "id", "") in _PYTHON_TYPES for item in getattr(node, "elts", [node]))


def _is_spelled_shape(node: ast.AST) -> bool:
    return isinstance(node, ast.Compare) and is_shape(node.left) and isinstance(node.comparators[0], ast.List)


def _is_lookup(node: ast.AST) -> bool:
    if isinstance(node, ast.Compare):
        return isinstance(node.ops[0], ast.In | ast.NotIn)
    return isinstance(node, ast.Call) and called_name(node) == "get"
