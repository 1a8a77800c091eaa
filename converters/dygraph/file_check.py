"""Check a Python file without running it: the syntax rules, and more for what hooks and snapshots find in a run."""

from __future__ import annotations

import ast
import linecache
import os
import tokenize
from collections.abc import Callable, Collection
from pathlib import Path

from modelio.converters.dygraph import source
from modelio.converters.dygraph.kinds import Weight, one_per_line
from modelio.converters.dygraph.source import assigned_names, own_nodes
from modelio.converters.dygraph.syntax import MUTATORS, Rules
from modelio.converters.dygraph.taint import Flow, Taint, called_name, module_flows, root_name
from modelio.errors import ModelioError
from modelio.findings import Report

_VIEW_METHODS = {"reshape", "transpose", "squeeze", "unsqueeze", "flatten", "view", "detach", "ravel"}


def check_file(path: str | os.PathLike[str]) -> Report:
    """Apply the rules to a Python file. With no run to prove them, all findings are warnings."""
    file = os.fspath(path)
    try:
        with tokenize.open(file) as stream:
            tree = ast.parse(stream.read(), file)
        linecache.checkcache(file)
        methods = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
        suspects = [suspect for flow in module_flows(tree) for suspect in FileRules(file, flow, methods).apply()]
    except OSError as error:
        raise ModelioError(f"cannot read {Path(file)}: {error.strerror}") from None
    except (SyntaxError, ValueError) as error:
        raise ModelioError(f"{file} is not valid Python: {source.describe(error)}") from None
    except (RecursionError, MemoryError):
        raise ModelioError(f"{file} nests its expressions too deeply to check; split the longest one") from None
    shown = [suspect for suspect in one_per_line(suspects) if not suspect.quiet]
    return Report([suspect.finding("warning") for suspect in sorted(shown, key=lambda item: item.place or ())])


class FileRules(Rules):
    """`methods` names the functions that the file defines."""

    def __init__(self, file: str, flow: Flow, methods: Collection[str]) -> None:
        super().__init__(file, flow)
        self.methods = methods

    def rules(self) -> list[Callable[[ast.AST], None]]:
        return [
            *super().rules(),
            self.dropout,
            self.loop_exit,
            self.identity_test,
            self.escape,
            self.state_write,
            self.aliased_write,
            self.one_branch_variable,
        ]

    def dropout(self, node: ast.AST) -> None:
        if (
            not isinstance(node, ast.Call)
            or len(node.args) > 2
            or any(item.arg == "training" for item in node.keywords)
        ):
            return
        if (name := ast.unparse(node.func)).startswith(("F.dropout", "paddle.nn.functional.dropout")):
            self.report(node, "train-mode", f"`{name}` is on by default, even in eval mode")

    def loop_exit(self, node: ast.AST) -> None:
        if not isinstance(node, ast.For) or not isinstance(node.iter, ast.Call) or called_name(node.iter) != "range":
            return
        bounds = [item for bound in node.iter.args for item in [bound, *self.flow.values_of(getattr(bound, "id", ""))]]
        if self.steering(node) or any(root_name(bound) == "paddle" for bound in bounds):
            return
        inside = own_nodes(*node.body)
        in_inner_loops = own_nodes(*(item for item in inside if isinstance(item, ast.For | ast.While)))
        for test in inside:
            if isinstance(test, ast.If) and self.steering(test) is Taint.VALUE:
                for item in own_nodes(test):
                    if isinstance(item, ast.Break) and item not in in_inner_loops:
                        self.report(item, "loop-exit", "a tensor decides this `break`, in a loop with a Python bound")

    def identity_test(self, node: ast.AST) -> None:
        if not isinstance(node, ast.Compare) or not isinstance(node.ops[0], ast.Is | ast.IsNot):
            return
        if not isinstance(getattr(node.comparators[0], "value", None), bool):
            return
        for value in [node.left, *self.flow.values_of(getattr(node.left, "id", ""))]:
            if isinstance(value, ast.Call) and called_name(value) == "bool" and self.flow.of(value) is Taint.VALUE:
                message = f"`bool()` of a tensor stays a tensor, and line {node.lineno} tests it with `is`"
                self.report(value, "identity-test", message)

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
            written = called_name(node.value) in {"append", "pop", "set_value", *MUTATORS}
            node = node.value.func
        if isinstance(node, ast.Attribute) and self._is_scratch(node):
            return
        if written and isinstance(node, ast.expr) and root_name(node) == "self":
            self.report(node, "state-mutation", f"`{ast.unparse(node)}` changes the layer during a call")

    def _is_scratch(self, target: ast.Attribute) -> bool:
        """Whether `forward` always sets an attribute before any line that reads it, or calls code that could."""
        if self.flow.function.name != "forward":
            return False
        name = ast.unparse(target)
        for statement in self.flow.function.body:
            if isinstance(statement, ast.Assign) and name in map(ast.unparse, statement.targets):
                return not self._may_read(statement.value, name)
            if self._may_read(statement, name):
                return False
        return False

    def _may_read(self, code: ast.AST, name: str) -> bool:
        for node in ast.walk(code):
            if isinstance(node, ast.Attribute) and ast.unparse(node) == name:
                return True
            if isinstance(node, ast.Call) and (
                called_name(node) in self.methods or "self" in map(ast.unparse, node.args)
            ):
                return True
        return False

    def aliased_write(self, node: ast.AST) -> None:
        if isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call) and self.flow.of(call.func):
            if called_name(call).endswith("_") and not called_name(call).startswith("_"):
                self.report(node, "aliased-write", f"`{called_name(call)}` changes a tensor in place")
        elif (
            isinstance(node, ast.Subscript)
            and isinstance(node.ctx, ast.Store)
            and self.flow.of(node.value)
            and any(map(self._is_view, [node.value, *self.flow.values_of(getattr(node.value, "id", ""))]))
        ):
            self.report(node, "aliased-write", f"`{ast.unparse(node.value)}` is a view of another tensor")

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
                if self.flow.read_after(node, name):
                    self.report(
                        node, "one-branch-variable", f"`{name}` is assigned in one arm only, and used afterwards"
                    )
