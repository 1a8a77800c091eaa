"""How LoD passes through ops that know nothing of it, and which inputs must therefore be sequences."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from modelio.converters.canonical.ir import Canonical, Op, Value, flatten
from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.folding import items_of, static_size
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import lod

# An op hands its first operand's LoD to its first result, except as these tables say. They go by the op that the
# file holds, since an upgrade may spell that with several canonical ones.
_DROPS = frozenset(
    """
    accuracy arg_max arg_min argmax argmin bmm crop crop_tensor diag dot eye
    fill_constant fill_constant_batch_size_like full full_batch_size_like full_with_tensor gather
    gaussian_random_batch_size_like uniform_random_batch_size_like is_empty kron masked_select mean mean_all
    multiplex nonzero numel size range arange sampling_id scatter scatter_nd_add shape shape64 unstack unbind
    transpose transpose2 unique unique_with_counts where_index norm reverse flip maxout conv2d_transpose
    conv3d_transpose depthwise_conv2d_transpose nearest_interp bilinear_interp bicubic_interp trilinear_interp
    bipartite_match collect_fpn_proposals distribute_fpn_proposals generate_proposals generate_proposals_v2
    im2sequence locality_aware_nms matrix_nms multiclass_nms multiclass_nms2 multiclass_nms3 retinanet_detection_output
    target_assign
    """.split()
)
# Their rules set the LoD of every result.
_OWN = frozenset(
    """
    array_read array_pop array_length array_to_tensor slice_array_dense beam_search beam_search_decode ctc_align
    edit_distance warpctc lod_reset sequence_pool sequence_expand sequence_mask sequence_pad sequence_unpad
    sequence_expand_as sequence_topk_avg_pooling
    sequence_scatter linear_chain_crf fused_embedding_seq_pool fusion_seqpool_concat filter_by_instag max_sequence_len
    lod_rank_table array_to_lod_tensor shrink_rnn_memory reorder_lod_tensor_by_rank split_lod_tensor merge_lod_tensor
    """.split()
)
_SOURCE = {"lookup_table": "ids", "lookup_table_v2": "ids", "box_coder": "target_box"}
_EVERY_RESULT = frozenset("split split_with_num topk top_k argsort cross_entropy_with_softmax".split())
_RESHAPES = frozenset("reshape reshape2 flatten flatten2 flatten_contiguous_range".split())
# These drop it when they work along the first axis.
_ALONG_AXES = {
    **dict.fromkeys(("slice", "strided_slice"), "axes"),
    **dict.fromkeys("split split_with_num stack unsqueeze sum mean max min prod all any".split(), "axis"),
}
# These drop it unless a list of amounts starts with these, which leave the first axis alone.
_NEUTRAL_START = {"tile": ("repeat_times", [1]), "pad": ("paddings", [0, 0])}

# The operands that must be sequences, then after a slash the operand that makes that needless.
_NEEDS = {
    **dict.fromkeys(
        """
        sequence_concat sequence_conv sequence_enumerate sequence_erase sequence_pad sequence_pool sequence_reshape
        sequence_reverse sequence_slice sequence_softmax fusion_gru fusion_lstm fusion_seqconv_eltadd_relu
        fusion_seqpool_concat lod_rank_table lod_tensor_to_array row_conv
        """.split(),
        "x",
    ),
    **dict.fromkeys(("lstm", "lstmp", "gru", "box_clip"), "input"),
    **dict.fromkeys(("roi_align", "roi_pool", "psroi_pool"), "boxes/boxes_num"),
    "sequence_expand": "y",
    "sequence_expand_as": "y",
    "sequence_scatter": "ids",
    "sequence_topk_avg_pooling": "x row column",
    "var_conv_2d": "x row column",
    "match_matrix_tensor": "x y",
    "fused_embedding_seq_pool": "ids",
    "filter_by_instag": "ins_tag",
    "crf_decoding": "emission/length",
    "linear_chain_crf": "emission/length",
    "ctc_align": "input/input_length",
    "edit_distance": "hyps refs/hypslength",
    "warpctc": "logits label/logits_length",
    "beam_search": "scores",
}
_MOST_INFERRED_LEVELS = 4  # ends the search where a loop pools its own result


def _name(op: Op) -> str:
    return op.type.removeprefix("legacy.")


def _source(op: Op) -> Value | None:
    """The operand whose LoD the op hands on."""
    if _name(op) in _OWN or op.origin.op in _DROPS or op.type in ("shape", "shape64"):
        return None
    chosen = op.inputs.get(_SOURCE.get(_name(op), ""))
    return chosen if isinstance(chosen, Value) else next((v for v in op.operands() if v.const is None), None)


def share(op: Op, operands: Mapping[str, Any], results: tuple[Any, ...]) -> tuple[Any, ...]:
    """Give an op's results the LoD that Paddle gives them."""
    flat = [item for slot in operands.values() for item in (slot if isinstance(slot, list) else [slot] * bool(slot))]
    if _name(op) in _OWN or not any(isinstance(item, Tensor) and item.lod for item in flat):
        return results
    source = dict(zip(op.operands(), flat)).get(_source(op))  # type: ignore[arg-type]

    def shared(result: Any, wanted: bool) -> Any:
        if isinstance(result, list):
            return [shared(item, wanted) for item in result]
        if not isinstance(result, Tensor) or (result.lod and not any(result is item for item in flat)):
            return result
        levels = _handed_on(op, operands, source, result) if wanted and isinstance(source, Tensor) else ()
        return result if levels == result.lod else g.alias(result, levels)

    return tuple(shared(result, n == 0 or _name(op) in _EVERY_RESULT) for n, result in enumerate(results))


def _handed_on(op: Op, operands: Mapping[str, Any], source: Tensor, result: Tensor) -> tuple[Tensor, ...]:
    if not source.lod or result.shape == ():
        return ()
    rank = max(len(source.shape or ()), len(result.shape or ()))
    if op.type == "concat" and _along_rows(op, operands, "axis", rank):
        return lod.concatenated(operands["x"])
    if op.type in _ALONG_AXES and _along_rows(op, operands, _ALONG_AXES[op.type], rank):
        return ()
    if op.type in _NEUTRAL_START:
        name, start = _NEUTRAL_START[op.type]
        if _known(op, operands, name)[: len(start)] != start:
            return ()
    if source.shape and result.shape:
        if None not in (source.shape[0], result.shape[0]) and source.shape[0] != result.shape[0]:
            return ()
        widths = static_size(source.shape[1:]), static_size(result.shape[1:])
        if op.origin.op in _RESHAPES and None not in widths and widths[0] != widths[1]:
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
    names, _, unless = _NEEDS.get(_name(op), "").partition("/")
    values = [] if op.inputs.get(unless) else flatten({name: op.inputs.get(name) for name in names.split()})
    if op.type == "row_conv" and values and len(values[0].shape or ()) == 3:
        return []
    return [(value, 2 if op.type == "beam_search" else 1) for value in values]


def _flows(op: Op) -> Iterator[tuple[Value, Value, int]]:
    """Each value that takes its LoD from another, with the number of levels lost on the way."""
    if op.type == "if":
        for block in op.blocks:
            yield from ((out, result, 0) for out, result in zip(op.results(), block.results))
    elif op.type == "while":
        body = op.blocks[0]
        for out, arg, initial in zip(op.results(), body.args, op.operands()[1:]):
            yield from ((out, arg, 0), (arg, initial, 0))
    elif op.type in ("array_write", "array_read"):
        yield from ((out, value, 0) for out in op.results() for value in op.operands()[:-1])
    elif op.type == "lod_reset":
        # Y may hold the offsets as its values, but only if it is int32.
        yield from ((out, y, 0) for out in op.results() for y in op.operands()[1:] if y.dtype != "int32")
    elif op.type == "sequence_pool":
        yield from ((out, op.operands()[0], 1) for out in op.results()[:1])
    elif op.type == "sequence_expand":
        yield from ((out, op.operands()[0], 0) for out in op.results())
    elif source := _source(op):
        yield from ((out, source, 0) for out in op.results())
