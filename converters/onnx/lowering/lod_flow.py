"""How LoD passes through ops that know nothing of it, and which inputs must therefore be sequences."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from modelio.converters.canonical.ir import Canonical, Op, Value, flatten
from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.folding import items_of, static_size
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import lod
from modelio.converters.onnx.lowering.lod_passage import Keeps, Own, Passage
from modelio.converters.onnx.lowering.rules import Rule, all_rules
from modelio.signatures import traits

_MOST_INFERRED_LEVELS = 4  # ends the search where a loop pools its own result


def _rule_of(op_type: str) -> Rule | None:
    return all_rules().get(op_type)


def _keeping(op: Op) -> Keeps | None:
    """How the op hands on a LoD, if it does. An upgrade may spell the saved op with several, and if that drops the
    LoD, so do they all.
    """
    rule = _rule_of(op.type)
    saved = _rule_of(traits.base_name(op.origin.op)) or _rule_of(f"legacy.{op.origin.op}")
    if rule is None or (saved and saved.lod == "drops"):
        return None
    if rule.lod == "keeps":
        return Keeps()
    return rule.lod if isinstance(rule.lod, Keeps) else None


def _source(op: Op, keeps: Keeps) -> Value | None:
    """The operand whose LoD the op hands on."""
    chosen = op.inputs.get(keeps.source)
    return chosen if isinstance(chosen, Value) else next((v for v in op.operands() if v.const is None), None)


def share(
    op: Op, passage: Passage, operands: Mapping[str, Any], flat: list[Any], results: tuple[Any, ...]
) -> tuple[Any, ...]:
    """Give an op's results the LoD that Paddle gives them. `flat` has what each of its operands was lowered to."""
    if not any(isinstance(item, Tensor) and item.lod for item in flat) or passage == "own" or isinstance(passage, Own):
        return results
    keeps = _keeping(op)
    chosen = keeps and _source(op, keeps)
    source = chosen and flat[op.operands().index(chosen)]

    def shared(result: Any, is_first: bool) -> Any:
        if isinstance(result, list):
            return [shared(item, is_first) for item in result]
        if not isinstance(result, Tensor) or (result.lod and not any(result is item for item in flat)):
            return result
        levels: tuple[Tensor, ...] = ()
        if keeps and isinstance(source, Tensor) and (is_first or keeps.every_result):
            levels = _handed_on(op, keeps, operands, source, result)
        return result if levels == result.lod else g.alias(result, levels)

    return tuple(shared(result, n == 0) for n, result in enumerate(results))


def _handed_on(op: Op, keeps: Keeps, operands: Mapping[str, Any], source: Tensor, result: Tensor) -> tuple[Tensor, ...]:
    if not source.lod or result.shape == ():
        return ()
    rank = max(len(source.shape or ()), len(result.shape or ()))
    if keeps.unless_along and _along_rows(op, operands, keeps.unless_along, rank):
        return lod.concatenated(operands["x"]) if keeps.joins else ()
    if keeps.neutral_start:
        name, start = keeps.neutral_start
        if tuple(_known(op, operands, name)[: len(start)]) != start:
            return ()
    if source.shape and result.shape:
        if None not in (source.shape[0], result.shape[0]) and source.shape[0] != result.shape[0]:
            return ()
        widths = static_size(source.shape[1:]), static_size(result.shape[1:])
        if keeps.same_width and None not in widths and widths[0] != widths[1]:
            return ()
    return source.lod


def _known(op: Op, operands: Mapping[str, Any], name: str) -> list[int | None]:
    """The numbers of an attribute or operand; None for one that only a run will tell."""
    given = operands.get(name) or op.attrs.get(name, [])
    known = items_of(g.ints([given] if isinstance(given, int) else given))
    return [None] if known is None else list(known)


def _along_rows(op: Op, operands: Mapping[str, Any], name: str, rank: int) -> bool:
    axes = _known(op, operands, name)
    return not axes or 0 in axes or -rank in axes


def input_levels(canonical: Canonical) -> dict[Value, int]:
    """The number of LoD levels of each input: what the file records, else what its sequence ops need."""
    ops = list(canonical.block.walk())
    pending = [need for op in ops for need in _needs(op)]
    sources: dict[Value, list[tuple[Value, int]]] = {}
    for op in ops if pending else ():
        for result, source, extra in _flows(op):
            sources.setdefault(result, []).append((source, extra))
    needed: dict[Value, int] = {}
    while pending:
        value, levels = pending.pop()
        if needed.get(value, 0) < levels <= _MOST_INFERRED_LEVELS:
            needed[value] = levels
            pending += [(source, levels + extra) for source, extra in sources.get(value, ())]
    return {value: value.lod_level or needed.get(value, 0) for value in canonical.block.args}


def _needs(op: Op) -> list[tuple[Value, int]]:
    rule = _rule_of(op.type)
    needs = rule.needs if rule else None
    if needs is None or op.inputs.get(needs.unless_given):
        return []
    values = flatten({name: op.inputs.get(name) for name in needs.operands.split()})
    return [(value, needs.levels) for value in values if len(value.shape or ()) != needs.unless_rank]


def _flows(op: Op) -> Iterator[tuple[Value, Value, int]]:
    """Each value that takes its LoD from another, with the number of levels lost on the way."""
    if op.type == "if":
        for block in op.blocks:
            yield from ((out, result, 0) for out, result in zip(op.results(), block.results))
    elif op.type == "while":
        body = op.blocks[0]
        for out, arg, initial in zip(op.results(), body.args, op.operands()[1:]):
            yield from ((out, arg, 0), (arg, initial, 0))
    elif (rule := _rule_of(op.type)) and isinstance(own := rule.lod, Own):
        for source in flatten({name: op.inputs.get(name) for name in own.sources}):
            if source.dtype != own.only_if_not:
                yield from ((out, source, own.lost_levels) for out in op.results()[:1])
    elif (keeps := _keeping(op)) and (kept := _source(op, keeps)):
        yield from ((out, kept, 0) for out in op.results())
