"""Syntax-tree rules: the shapes of code that convert wrongly. They need no Paddle and run nothing."""

from __future__ import annotations

import ast
import linecache
import os
import tokenize
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from modelio.converters.dygraph import source
from modelio.converters.dygraph.kinds import Suspect, Weight, one_per_line
from modelio.converters.dygraph.source import Place, assigned_names, own_nodes
from modelio.converters.dygraph.taint import Flow, Taint, called_name, is_shape, module_flows, root_name
from modelio.errors import ModelioError
from modelio.findings import Report

_MUTATORS = {"update", "extend", "insert", "remove", "clear", "setdefault", "add", "discard", "reverse", "popitem"}
_DECIDING_BUILTINS = {"max", "min", "sorted", "any", "all"}
_VIEW_METHODS = {"reshape", "transpose", "squeeze", "unsqueeze", "flatten", "view", "detach", "ravel"}
_MODE_TESTS = {"in_dynamic_mode", "in_dygraph_mode", "in_to_static_mode"}
_CLOCKS = {"time", "secrets", "uuid", "datetime"}


def check_file(path: str | os.PathLike[str]) -> Report:
    """Apply the rules to a Python file. With no run to prove them, all findings are warnings."""
    file = os.fspath(path)
    try:
        with tokenize.open(file) as stream:
            flows = module_flows(ast.parse(stream.read(), file))
        linecache.checkcache(file)
        suspects = [suspect for flow in flows for suspect in Rules(file, flow).apply()]
    except OSError as error:
        raise ModelioError(f"cannot read {Path(file)}: {error.strerror}") from None
    except (SyntaxError, ValueError) as error:
        raise ModelioError(f"{file} is not valid Python: {source.describe(error)}") from None
    except (RecursionError, MemoryError):
        raise ModelioError(f"{file} nests its expressions too deeply to check; split the longest one") from None
    shown = [suspect for suspect in one_per_line(suspects) if not suspect.quiet]
    return Report([suspect.finding("warning") for suspect in sorted(shown, key=lambda item: item.place or ())])


class Rules:
    """The rules, on one function.

    `observed` says how eager runs saw the inputs steer each condition and loop, by line. Without it the
    rules go by the syntax, and also look for what hooks and snapshots would have found.
    """

    def __init__(self, file: str, flow: Flow, observed: Mapping[int, Taint] | None = None) -> None:
        self.file, self.flow, self.observed = file, flow, observed
        self.found: list[Suspect] = []

    def apply(self) -> list[Suspect]:
        rules: list[Callable[[ast.AST], None]] = [self.steered_block, self.hidden_decision, self.dynamic_dim]
        rules += [self.python_number, self.mode_test, self.guarded_code, self.randomness, self.shared_loop_variable]
        if self.observed is None:
            rules += [self.escape, self.state_write, self.aliased_write, self.one_branch_variable]
        for rule in rules:
            for node in self.flow.nodes:
                rule(node)
        return self.found

    def report(
        self, node: ast.AST, kind: str, message: str, weight: Weight = Weight.LIKELY, quiet: bool = False
    ) -> None:
        self.found.append(Suspect(kind, Place(self.file, getattr(node, "lineno", 0)), message, weight, quiet))

    def steering(self, node: ast.AST) -> Taint:
        taint = self.flow.steering(node)
        if self.observed is None or not isinstance(node, ast.If | ast.IfExp | ast.While | ast.For | ast.Assert):
            return taint
        seen = self.observed.get(node.lineno)
        return taint if seen is None else (taint or seen) if seen else Taint.NONE

    def steered_block(self, node: ast.AST) -> None:
        """What must not happen under a condition, or in a loop, that a tensor steers."""
        if isinstance(node, ast.For | ast.While) and node.orelse:
            inside = own_nodes(*node.body)
            if any(isinstance(item, ast.Break) for item in inside) and any(map(self.steering, [node, *inside])):
                where = ast.Pass(lineno=self._line_of_else(node))
                self.report(where, "loop-semantics", "this `else` belongs to a loop that a tensor can `break`")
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
                self.report(item, "container-mutation", "an item is deleted under a tensor's control", quiet=quiet)
            elif (
                isinstance(item, ast.Expr) and isinstance(call := item.value, ast.Call) and root_name(call) not in local
            ):
                name = ast.unparse(call.func)
                if isinstance(call.func, ast.Attribute) and call.func.attr in _MUTATORS:
                    message = f"`{name}` changes a Python container under a tensor's control"
                    self.report(item, "container-mutation", message, quiet=quiet)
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
                    self.report(item, "aliased-write", message, Weight.HINT, quiet=True)

    def _line_of_else(self, loop: ast.For | ast.While) -> int:
        lines = range(loop.orelse[0].lineno, loop.lineno, -1)
        return next((line for line in lines if Place(self.file, line).text().startswith("else")), loop.lineno)

    def hidden_decision(self, node: ast.AST) -> None:
        """A tensor's truth is taken where Paddle's converter does not look."""
        taint, message = Taint.NONE, ""
        if isinstance(node, ast.Compare) and len(node.ops) > 1:
            taint, message = self.flow.of(node), "a chained comparison takes the truth of a tensor"
        elif isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.In | ast.NotIn):
            taint = Taint.VALUE if self.flow.of(node) is Taint.VALUE else Taint.NONE
            message = "`in` compares a tensor in Python"
        elif isinstance(node, ast.comprehension) and node.ifs:
            node = node.ifs[0]
            taint, message = self.flow.of(node), "a comprehension filters on a tensor"
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") in _DECIDING_BUILTINS:
            taint, message = self.flow.of(node), f"the builtin `{called_name(node)}` compares tensors in Python"
            if any(isinstance(item, ast.Call) and called_name(item) == "tolist" for item in ast.walk(node)):
                return
        elif isinstance(node, ast.If | ast.While) and any(isinstance(item, ast.Yield) for item in self.flow.nodes):
            taint, message = self.steering(node), "a generator decides on a tensor, and generators are not converted"
        if taint:
            # In a checked run, the capture's own hooks confirm these.
            unsure = self.observed is not None or taint is Taint.DIM
            self.report(node, "unconverted-code", message, Weight.HINT if unsure else Weight.LIKELY, quiet=unsure)

    def dynamic_dim(self, node: ast.AST) -> None:
        """A dimension is used where only a Python int will do."""
        used, message = None, ""
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.In | ast.NotIn):
            used, message = node.left, "a dimension is looked up with `in`"
        elif isinstance(node, ast.Compare) and is_shape(node.left) and isinstance(node.ops[0], ast.Eq | ast.NotEq):
            used, message = node.left, "a whole shape is compared as a Python list"
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
            for items, count in ((node.left, node.right), (node.right, node.left)):
                if isinstance(items, ast.List | ast.Tuple):
                    used, message = count, "a dimension repeats a Python list"
        elif isinstance(node, ast.Call) and node.args:
            if root_name(node) in ("math", "np", "numpy") or called_name(node) in ("get", "str", "round", "divmod"):
                used, message = node.args[0], f"a dimension is passed to `{ast.unparse(node.func)}`"
        elif isinstance(node, ast.FormattedValue):
            used, message = node.value, "a dimension is formatted as text"
        if used is not None and (taint := self.flow.of(used)) in (Taint.DIM, Taint.BATCH):
            sure = not isinstance(node, ast.FormattedValue) and (taint is Taint.BATCH or _is_spelled_shape(node))
            # Probes of several sizes settle the matter, but they may miss the keys of a lookup.
            quiet = not sure or (self.observed is not None and not _is_lookup(node))
            self.report(node, "dynamic-dim-as-int", message, Weight.LIKELY if sure else Weight.HINT, quiet=quiet)

    def python_number(self, node: ast.AST) -> None:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Pow | ast.LShift):
            for side, other in ((node.left, node.right), (node.right, node.left)):
                if isinstance(side, ast.Call) and getattr(side.func, "id", "") == "int" and self.flow.of(side):
                    factor = getattr(other, "value", None)
                    if not isinstance(node.op, ast.Mult) or (isinstance(factor, int) and factor >= 2**16):
                        self.report(
                            node, "python-number-semantics", "`int()` of a tensor becomes int32, and can overflow"
                        )
        elif isinstance(node, ast.Assign | ast.Return | ast.BinOp):
            for value in ast.iter_child_nodes(node):
                if (
                    isinstance(value, ast.BoolOp)
                    and self.flow.of(value.values[0]) is Taint.VALUE
                    and not all(isinstance(item, ast.Compare | ast.UnaryOp | ast.BoolOp) for item in value.values)
                ):
                    message = "`and` and `or` on a tensor give a bool in the graph, not one of their operands"
                    self.report(value, "python-number-semantics", message)

    def mode_test(self, node: ast.AST) -> None:
        if isinstance(node, ast.Compare) and isinstance(call := node.left, ast.Call):
            if getattr(call.func, "id", "") == "type" and call.args and self.flow.of(call.args[0]):
                self.report(node, "mode-dependent", "a tensor has another `type()` during conversion")
        elif isinstance(node, ast.Call) and called_name(node) in _MODE_TESTS:
            self.report(node, "mode-dependent", f"`{called_name(node)}()` tells the two modes apart")
        elif (
            isinstance(node, ast.Call)
            and called_name(node) in ("isinstance", "hasattr")
            and node.args
            and self.flow.of(node.args[0])
        ):
            message = f"`{called_name(node)}` may answer differently for a value of the graph"
            self.report(node, "mode-dependent", message, Weight.HINT, quiet=True)

    def guarded_code(self, node: ast.AST) -> None:
        """Code that runs in eager mode only when a guard or the lack of an exception lets it."""
        if isinstance(node, ast.Try) and node.handlers:
            for statement in node.body:
                if self.flow.of(statement):
                    self.report(statement, "try-except", "a `try` surrounds this tensor code")
                    break
        elif isinstance(node, ast.BoolOp) and self.flow.of(node.values[0]):
            guarded = {item.id for item in ast.walk(node.values[0]) if isinstance(item, ast.Name)}
            for item in own_nodes(*node.values[1:]):
                if isinstance(item, ast.Subscript) and not is_shape(item.value):
                    index = {name.id for name in ast.walk(item.slice) if isinstance(name, ast.Name)}
                    if guarded & index or (root_name(item) in guarded and self.flow.of(node.values[0]) < Taint.VALUE):
                        self.report(node, "eager-short-circuit", f"the left side guards `{ast.unparse(item)}`")

    def randomness(self, node: ast.AST) -> None:
        if not isinstance(node, ast.Call):
            return
        name = ast.unparse(node.func)
        if name.startswith(("random.", "np.random.", "numpy.random.")) or root_name(node) in _CLOCKS:
            # A run sees the shared generators move, so there this only covers fresh generators and clocks.
            unsure = self.observed is not None or root_name(node) in _CLOCKS
            weight = Weight.HINT if unsure else Weight.LIKELY
            self.report(node, "python-random", f"`{name}` is evaluated in Python", weight, quiet=unsure)
        elif (
            self.observed is None
            and name.startswith(("F.dropout", "paddle.nn.functional.dropout"))
            and len(node.args) < 3
            and all(item.arg != "training" for item in node.keywords)
        ):
            self.report(node, "train-mode", f"`{name}` is on by default, even in eval mode")

    def escape(self, node: ast.AST) -> None:
        if isinstance(node, ast.Call) and self.flow.of(node) is Taint.VALUE:
            method = isinstance(node.func, ast.Attribute)
            if called_name(node) in (("numpy", "item", "tolist") if method else ("float", "int")):
                self.report(node, "tensor-escape", f"`{called_name(node)}()` takes a tensor's value", Weight.HINT)
            elif root_name(node) in ("statistics", "heapq", "bisect"):
                self.report(node, "unconverted-code", f"`{ast.unparse(node.func)}` compares tensors in Python")
            elif root_name(node) == "math":
                self.report(node, "tensor-escape", f"`{ast.unparse(node.func)}` takes a tensor's value", Weight.HINT)

    def state_write(self, node: ast.AST) -> None:
        if self.flow.function.name == "__init__":
            return
        written = isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store)
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            written = called_name(node.value) in {"append", "pop", "set_value", *_MUTATORS}
            node = node.value.func
        if written and isinstance(node, ast.expr) and root_name(node) == "self":
            self.report(node, "state-mutation", f"`{ast.unparse(node)}` changes the layer during a call")

    def aliased_write(self, node: ast.AST) -> None:
        if isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call) and self.flow.of(call.func):
            if called_name(call).endswith("_") and not called_name(call).startswith("_"):
                self.report(node, "aliased-write", f"`{called_name(call)}` changes a tensor in place")
        elif (
            isinstance(node, ast.Subscript)
            and isinstance(node.ctx, ast.Store)
            and self.flow.of(node.value)
            and any(map(self._is_view, [node.value, *self._values_of(getattr(node.value, "id", ""))]))
        ):
            self.report(node, "aliased-write", f"`{ast.unparse(node.value)}` is a view of another tensor")

    def _values_of(self, name: str) -> Iterator[ast.expr]:
        for node in self.flow.nodes:
            if isinstance(node, ast.Assign) and any(getattr(target, "id", None) == name for target in node.targets):
                yield node.value

    def _is_view(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            return node.func.attr in _VIEW_METHODS and isinstance(node.func.value, ast.Name)
        return isinstance(node, ast.Subscript) and not self.flow.is_container(node.value)

    def one_branch_variable(self, node: ast.AST) -> None:
        if not isinstance(node, ast.If) or self.steering(node) < Taint.BATCH:
            return
        known = {parameter.arg for parameter in ast.walk(self.flow.function.args) if isinstance(parameter, ast.arg)}
        names = [item for item in self.flow.nodes if isinstance(item, ast.Name)]
        known |= {name.id for name in names if isinstance(name.ctx, ast.Store) and name.lineno < node.lineno}
        for arm, other in ((node.body, node.orelse), (node.orelse, node.body)):
            if other and isinstance(other[-1], ast.Return | ast.Raise | ast.Continue | ast.Break):
                continue
            for name in sorted(assigned_names(*arm) - assigned_names(*other) - known):
                if read_after(node, name, self.flow.nodes):
                    self.report(
                        node, "one-branch-variable", f"`{name}` is assigned in one arm only, and used afterwards"
                    )


def _is_spelled_shape(node: ast.AST) -> bool:
    return isinstance(node, ast.Compare) and is_shape(node.left) and isinstance(node.comparators[0], ast.List)


def _is_lookup(node: ast.AST) -> bool:
    if isinstance(node, ast.Compare):
        return isinstance(node.ops[0], ast.In | ast.NotIn)
    return isinstance(node, ast.Call) and called_name(node) == "get"


def read_after(statement: ast.stmt, name: str, nodes: list[ast.AST]) -> bool:
    """Whether the first mention of a name below a statement reads it."""
    end = statement.end_lineno or statement.lineno
    updated = {node.target for node in nodes if isinstance(node, ast.AugAssign)}
    later = [
        (node.lineno, isinstance(node.ctx, ast.Store) and node not in updated)
        for node in nodes
        if isinstance(node, ast.Name) and node.id == name and node.lineno > end
    ]
    return bool(later) and not min(later)[1]
