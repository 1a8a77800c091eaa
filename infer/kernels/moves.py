"""Patterns for pools, resizes, and what only moves the elements of a held tensor."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.builder import active
from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.converters.onnx.rewrites.engine import View, operands
from modelio.infer.kernels.layout import CHANNELS_LAST, FEW_CHANNELS, MEAN, Held, Layout, is_map
from modelio.infer.kernels.library import DOMAIN
from modelio.infer.kernels.steps import Kind, Step, Window

_MAX_SETTING = 2**12  # of a stride, a pad and the like, so that C's arithmetic on sizes cannot overflow
_MAX_TAPS = 2**12
_NEAREST = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
_BILINEAR = [  # in the order of C's options
    {"mode": "linear", "coordinate_transformation_mode": how}
    for how in ("asymmetric", "align_corners", "half_pixel", "pytorch_half_pixel")
]
_PAST_ANY_END = 2**31 - 1


def window_of(attrs: Mapping[str, Any], kernel: Sequence[int]) -> Window | None:
    """None if there is any other attribute, or one that the kernels do not take."""
    parts = [tuple(attrs.get(name, getattr(Window(), name))) for name in ("strides", "dilations", "pads")]
    window = Window(tuple(kernel), *parts)
    if attrs.keys() - {"kernel_shape", "strides", "dilations", "pads"} or list(map(len, window)) != [2, 2, 2, 4]:
        return None
    if tuple(attrs.get("kernel_shape", kernel)) != window.kernel or kernel[0] * kernel[1] > _MAX_TAPS:
        return None
    are_positive = min(*window.kernel, *window.strides, *window.dilations) > 0 and min(window.pads) >= 0
    return window if are_positive and max(map(max, window)) <= _MAX_SETTING else None


def _image(layout: Layout, tensor: Tensor | None) -> Held | None:
    held = layout.behind(tensor)
    return held if held and held.axes == "nchw" else None


def _integers(tensor: Tensor | None) -> list[int] | None:
    return None if tensor is None or tensor.const is None else tensor.const.reshape(-1).tolist()


def pool(layout: Layout, node: Node, _view: View) -> Tensor | None:
    x, attrs = layout.behind(node.inputs[0]), dict(node.attrs)
    counts_padding = attrs.pop("count_include_pad", 0)
    window = window_of(attrs, attrs["kernel_shape"])
    if not x or x.axes not in ("nchw", "ncwh") or not window or window.dilations != (1, 1) or len(node.outputs) > 1:
        return None
    if any(pad >= size for pad, size in zip(window.pads, window.kernel * 2)):
        return None
    kind = Kind.MAX_POOL if node.op == "MaxPool" else Kind.MEAN_POOL
    window = window if x.axes == "nchw" else window.transposed()
    return layout.plain(layout.layer(Step(kind, x.channels, x.channels, window, option=counts_padding), x))


def mean(layout: Layout, node: Node, _view: View) -> Tensor | None:
    x = layout.behind(node.inputs[0])
    if not x or not x.axes.startswith("nc"):
        return None
    result = Tensor("float32", (*[None] * (x.data.rank - 1), layout.pitch(x.channels)))
    active().append(Node(MEAN, [x.data], [result], {}, domain=DOMAIN))
    return layout.plain(x._replace(data=result))


def resize(layout: Layout, node: Node, _view: View) -> Tensor | None:
    plain, (_, region, scales, sizes) = operands(node)[0], [*node.inputs, None, None][:4]
    if not is_map(plain) or plain.rank != 4 or region or node.attrs not in (_NEAREST, *_BILINEAR):
        return None
    if not _image(layout, plain) and (plain.dims[1] or 0) < layout.lanes:
        return None
    x = layout.enter(plain, "nchw")
    step = Step(Kind.REPEAT, x.channels, x.channels)
    if node.attrs != _NEAREST:
        step = dataclasses.replace(step, kind=Kind.BILINEAR, option=_BILINEAR.index(node.attrs))
        if sizes and not scales:
            return layout.plain(layout.layer(step, x, g.cast(sizes, "float32")))
    factors = _integers(scales) or []
    if len(factors) != 4 or factors[:2] != [1, 1] or not all(1 <= f <= 64 and f % 1 == 0 for f in factors):
        return None
    window = Window(strides=(int(factors[2]), int(factors[3])))
    return layout.plain(layout.layer(dataclasses.replace(step, window=window), x))


def depth_to_space(layout: Layout, node: Node, _view: View) -> Tensor | None:
    x, side = _image(layout, node.inputs[0]), node.attrs["blocksize"]
    if not x or node.attrs.get("mode", "DCR") != "DCR" or not 1 < side <= _MAX_SETTING or x.channels % side**2:
        return None
    channels, window = x.channels // side**2, Window(strides=(side, side))
    if channels < FEW_CHANNELS:
        return layout.layer(Step(Kind.TO_PLANES, x.channels, channels, window, out_pitch=channels), x).data
    return layout.plain(layout.layer(Step(Kind.REPEAT, x.channels, channels, window, source=channels), x))


def _selected(layout: Layout, x: Held, first: int, count: int) -> Tensor:
    return layout.plain(layout.layer(Step(Kind.SELECT, count, count, source=first), x))


def cut(layout: Layout, node: Node, _view: View) -> Tensor | None:
    """A slice of the channels, or one that takes fixed borders off the map."""
    x, settings = layout.behind(node.inputs[0]), list(map(_integers, node.inputs[1:]))
    known = [values for values in settings if values is not None]
    if not x or len(known) < max(len(settings), 3) or any(step != 1 for steps in known[3:] for step in steps):
        return None
    bounds = {x.axes[axis]: (start, end) for start, end, axis in zip(*known[:3])}
    if bounds.keys() == {"c"}:
        kept = range(x.channels)[slice(*bounds["c"])]
        return _selected(layout, x, kept.start, len(kept)) if kept else None
    (top, bottom), (left, right) = (bounds.pop(letter, (0, g.END)) for letter in "hw")
    if bounds or any(0 <= end < _PAST_ANY_END for end in (bottom, right)):
        return None
    borders = (top, left, max(0, -bottom), max(0, -right))
    if not all(0 <= border <= _MAX_SETTING for border in borders):
        return None
    if x.step and x.step.kind == Kind.REPEAT and not any(x.step.window.pads):
        step, x = x.step, x._replace(data=x.source)
    else:
        step = Step(Kind.REPEAT, x.channels, x.channels)
    return layout.plain(layout.layer(dataclasses.replace(step, window=step.window._replace(pads=borders)), x))


def gather(layout: Layout, node: Node, _view: View) -> Tensor | None:
    """Picking rows or columns of a held tensor copies whole pixels, which ONNX Runtime does quickly."""
    x, indices, axis = _image(layout, node.inputs[0]), operands(node)[1], node.attrs.get("axis", 0)
    if not x or x.channels < FEW_CHANNELS or x.axes[axis] not in "hw" or len(indices.shape or ()) != 1:
        return None
    data = g.unsqueeze(x.data, *range(x.data.rank - 1, 3))  # the axes of size 1 that it may lack
    return layout.plain(x._replace(data=g.gather(data, indices, CHANNELS_LAST[4].index(x.axes[axis]))))


def split(layout: Layout, node: Node, _view: View) -> list[Tensor] | None:
    x, counts = layout.behind(node.inputs[0]), _integers(node.inputs[-1])
    if not x or x.axes[node.attrs.get("axis", 0)] != "c" or not counts or min(counts) < 1 or sum(counts) != x.channels:
        return None
    return [_selected(layout, x, first, count) for first, count in zip(itertools.accumulate([0, *counts]), counts)]


def _joined(layout: Layout, parts: Sequence[Held]) -> Held:
    *starts, total = itertools.accumulate([0, *(part.channels for part in parts)])
    lead = max(range(len(parts)), key=lambda n: parts[n].age)
    joined = layout.layer(Step(Kind.SELECT, parts[lead].channels, total, target=starts[lead]), parts[lead])
    for n, part in enumerate(parts):
        if n != lead:
            joined = layout.layer(Step(Kind.INSERT, part.channels, total, target=starts[n]), joined, part.data)
    return joined


def join(layout: Layout, node: Node, _view: View) -> Tensor | None:
    parts, axis = operands(node), node.attrs["axis"]
    held = next((one for part in parts if (one := layout.behind(part)) and one.axes[axis] == "c"), None)
    if not held or not all(is_map(part) and part.rank == len(held.axes) and part.dims[axis] for part in parts):
        return None
    return layout.plain(_joined(layout, [layout.enter(part, held.axes) for part in parts]))


def repeated_channels(layout: Layout, x: Held, times: int) -> Held:
    """Each channel several times in a row."""
    if times == 1:
        return x
    channels = x.channels * times
    return layout.layer(Step(Kind.SHUFFLE, channels, channels, groups=times), _joined(layout, [x] * times))


def shuffle(layout: Layout, node: Node, view: View) -> Tensor | None:
    """ShuffleNet's reshape to [n, groups, channels, h, w], swap of the two, and reshape back."""
    swap = view.maker(node.inputs[0], "Transpose")
    grouped = view.maker(swap.inputs[0], "Reshape") if swap else None
    if not swap or not grouped or list(swap.attrs.get("perm", ())) != [0, 2, 1, 3, 4]:
        return None
    source = operands(grouped)[0]
    x, inner, result = _image(layout, source), grouped.outputs[0].shape, node.outputs[0].shape
    if not x or not inner or not result or None in (*inner[1:], *source.dims[1:]):
        return None
    groups, each = inner[1] or 0, inner[2] or 0
    if groups * each != x.channels or inner[3:] != source.dims[2:] or result[1:] != source.dims[1:]:
        return None
    return layout.plain(layout.layer(Step(Kind.SHUFFLE, x.channels, x.channels, groups=groups), x))


def change_view(layout: Layout, node: Node, _view: View) -> Tensor | None:
    """Transpose, Squeeze and Unsqueeze."""
    x, chosen = layout.behind(node.inputs[0]), node.attrs.get("perm") or _integers(node.inputs[-1])
    if not x or not chosen:
        return None
    if node.op == "Transpose":
        letters = [x.axes[axis] for axis in chosen]
    elif node.op == "Squeeze":
        if any(x.axes[axis] in "nc" or operands(node)[0].dims[axis] != 1 for axis in chosen):
            return None
        letters = [letter for letter in x.axes if letter not in {x.axes[axis] for axis in chosen}]
    else:
        letters, free = list(x.axes), [letter for letter in "hw" if letter not in x.axes]
        if len(chosen) > len(free):
            return None
        for axis, letter in zip(sorted(axis % (len(x.axes) + len(chosen)) for axis in chosen), free):
            letters.insert(axis, letter)
    return layout.plain(x._replace(axes="".join(letters))) if letters[0] == "n" else None


def shape(layout: Layout, node: Node, _view: View) -> Tensor | None:
    """Asking for the sizes must not bring the plain view about."""
    plain = operands(node)[0]
    x = layout.behind(plain)
    if not x or x.data is plain:
        return None
    stored, sizes = CHANNELS_LAST[x.data.rank], list[g.Size]()
    for letter, size in list(zip(x.axes, plain.dims))[node.attrs.get("start", 0) : node.attrs.get("end")]:
        if letter == "c" or letter not in stored:
            sizes.append(x.channels if letter == "c" else 1)
        else:
            sizes.append(size or g.shape(x.data, stored.index(letter), stored.index(letter) + 1))
    return g.ints(sizes)
