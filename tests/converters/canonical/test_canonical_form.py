import pytest

from modelio.converters.canonical.ir import Block, Canonical, Op, Origin, Value, constant
from modelio.converters.canonical.text import to_text
from modelio.converters.canonical.verify import violations


def branching():
    x, flag = Value("x", "float32", (-1, 4)), Value("flag", "bool", ())
    inner, out = Value("y", "float32"), Value("y", "float32", (-1, 4))
    operands = {"x": x, "y": Value("w", param="w")}
    product = Op("matmul", operands, {"out": inner}, {"transpose_x": False, "transpose_y": True}, Origin("matmul"))
    blocks = [Block(ops=[product], results=[inner]), Block(results=[constant([1.5], "float32")])]
    choice = Op("if", {"cond": flag}, {"out": [out]}, {}, Origin("if"), blocks)
    return Canonical(Block([x, flag], [choice], [out]), ["out"], {}, 3)


def test_the_text_has_an_op_to_a_line_and_a_name_for_each_value():
    assert to_text(branching()).splitlines() == [
        "program(%x: float32[?,4], %flag: bool[]) {",
        "  %y: float32[?,4] = if(cond=%flag)",
        "    block() {",
        "      %y#3: float32 = matmul(x=%x, y=@w, transpose_y=True)",
        "      yield %y#3",
        "    }",
        "    block() {",
        "      yield float32([1.5])",
        "    }",
        "  return out=%y",
        "}",
    ]


def leak_from_a_branch(program):
    program.block.results = program.block.ops[0].blocks[0].results


def define_twice(program):
    program.block.ops.append(program.block.ops[0])


def yield_nothing(program):
    program.block.ops[0].blocks[1].results = []


def lose_an_input(program):
    del program.block.args[0]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (leak_from_a_branch, "the program uses 'y', which nothing in scope has defined"),
        (define_twice, "defines 'y' a second time"),
        (yield_nothing, "blocks of [(0, 1), (0, 0)] arguments and results"),
        (lose_an_input, "matmul from op 'matmul' uses 'x'"),
    ],
)
def test_the_verifier_names_each_breach(damage, message):
    program = branching()
    assert list(violations(program)) == []
    damage(program)
    assert message in next(violations(program))
