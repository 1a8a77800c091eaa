"""Rewrite an expression so that what Python would decide for itself goes through the interpreter."""

from __future__ import annotations

import ast
import copy
from types import CodeType
from typing import Any

INTERPRETER = "__interpreter__"


def compile_expression(node: ast.expr, file: str, *, test: bool = False) -> CodeType:
    """With `test`, only the expression's truth matters."""
    rewriter, node = _Rewriter(), copy.deepcopy(node)
    body = rewriter.condition(node) if test else rewriter.visit(node)
    return compile(ast.fix_missing_locations(ast.Expression(body)), file, "eval", dont_inherit=True)


def _call(method: str, at: ast.AST, *arguments: Any) -> ast.Call:
    function = ast.Attribute(ast.Name(INTERPRETER, ast.Load()), method, ast.Load())
    nodes = [item if isinstance(item, ast.expr) else ast.Constant(item) for item in arguments]
    return ast.copy_location(ast.Call(function, nodes, []), at)


def _later(node: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Lambda(ast.arguments([], [], None, [], [], None, []), node), node)


def _of_item(target: ast.expr, body: ast.expr) -> ast.expr:
    """`lambda item: [body for target in (item,)][0]`, since a lambda cannot unpack its argument."""
    loop = ast.comprehension(target, ast.Tuple([ast.Name("<item>", ast.Load())], ast.Load()), [], 0)
    value = ast.Subscript(ast.ListComp(body, [loop]), ast.Constant(0), ast.Load())
    return ast.copy_location(ast.Lambda(ast.arguments([], [ast.arg("<item>")], None, [], [], None, []), value), body)


class _Rewriter(ast.NodeTransformer):
    def condition(self, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.BoolOp):
            return self._boolean(node, list(map(self.condition, node.values)))
        return _call("truth", node, self.visit(node))

    def _boolean(self, node: ast.BoolOp, operands: list[ast.expr]) -> ast.expr:
        result = operands[-1]
        for operand in reversed(operands[:-1]):
            result = _call("both" if isinstance(node.op, ast.And) else "either", node, operand, _later(result))
        return result

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return self._boolean(node, list(map(self.visit, node.values)))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        return (
            _call("negate", node, self.condition(node.operand))
            if isinstance(node.op, ast.Not)
            else self.generic_visit(node)
        )

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        arms = [_later(self.visit(arm)) for arm in (node.body, node.orelse)]
        return _call("choose", node, self.condition(node.test), *arms)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        links = [
            (ast.Constant(type(op).__name__), _later(self.visit(item))) for op, item in zip(node.ops, node.comparators)
        ]
        return _call("compare", node, self.visit(node.left), *(part for link in links for part in link))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        call = _call("call", node, node.func, *node.args)
        call.keywords = node.keywords
        return call

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        return _call("getitem", node, node.value, node.slice) if isinstance(node.ctx, ast.Load) else node

    def visit_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> ast.AST:
        if len(node.generators) > 1 or any(isinstance(item, ast.NamedExpr) for item in ast.walk(node)):
            return self.generic_visit(node)
        loop = node.generators[0]
        test = ast.copy_location(ast.BoolOp(ast.And(), loop.ifs or [ast.copy_location(ast.Constant(True), node)]), node)
        parts = [_of_item(loop.target, part) for part in (self.visit(node.elt), self.condition(test))]
        return _call("comprehend", node, self.visit(loop.iter), *parts, isinstance(node, ast.ListComp))

    visit_GeneratorExp = visit_ListComp

    def visit_Slice(self, node: ast.Slice) -> ast.expr:
        self.generic_visit(node)
        return _call("slice", node, node.lower, node.upper, node.step)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return _call("read", node, node, node.id) if isinstance(node.ctx, ast.Load) else node
