"""The steps that a chain is made of, as c/layers.h reads them."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import NamedTuple

from modelio.converters.onnx.ir.graph import Tensor

MAX_STEPS = 32  # in one chain


class Kind(enum.IntEnum):
    DENSE = 0  # a convolution in `groups` groups
    STEM = 1  # one that reads the few planes of an image
    DEPTHWISE = 2
    MAX_POOL = 3
    MEAN_POOL = 4
    REPEAT = 5  # each pixel fills a block of `strides`, with its next `source` channels each time; `pads` are cut off
    BILINEAR = 6  # resizes to the four sizes in the other input, or else by `strides`
    FROM_PLANES = 7  # from channels first
    TO_PLANES = 8  # to channels first; with `strides`, as DepthToSpace does
    SELECT = 9  # copies `channels` channels from `source` on to `target` on
    SHUFFLE = 10  # deals the channels of `groups` groups out in turn
    NORMALIZE = 11  # over the channels, with `alpha` as epsilon
    SOFTMAX = 12  # over the channels
    ROUND = 13  # x * weights + bias, over `alpha`, to int8 codes in Format `source`; as floats, times `beta`
    ACTIVATE = 14  # only the activation and the scale
    ADD = 15  # the other input, which is first repeated by `strides`; both broadcast
    MULTIPLY = 16  # likewise
    INSERT = 17  # copies the other input's `channels` channels to `target` on


CONVOLUTIONS = (Kind.DENSE, Kind.STEM, Kind.DEPTHWISE)


class Format(enum.IntEnum):
    """The `source` of a DENSE step: what its input and weights are. A word is 32 bits."""

    FLOATS = 0
    BYTE_QUADS = 1  # four codes to a word; the input's are unsigned, and each pair of weights is within PAIR_LIMIT
    SHORT_PAIRS = 2  # two codes to a word, for any int8 weights
    BYTES = 3  # int8 weights for a float input


class Activation(enum.IntEnum):
    """Those up to LEAKY_RELU can end a convolution."""

    NONE = 0
    RELU = 1
    CLIP = 2  # between alpha and beta
    HARD_SWISH = 3
    LEAKY_RELU = 4  # with a slope alpha between 0 and 1
    HARD_SIGMOID = 5  # of alpha * x + beta
    SIGMOID = 6
    SWISH = 7
    GELU = 8
    GELU_TANH = 9


class Window(NamedTuple):
    kernel: tuple[int, ...] = (1, 1)
    strides: tuple[int, ...] = (1, 1)
    dilations: tuple[int, ...] = (1, 1)
    pads: tuple[int, ...] = (0, 0, 0, 0)  # top, left, bottom, right

    def transposed(self) -> Window:
        top, left, bottom, right = self.pads
        return Window(self.kernel[::-1], self.strides[::-1], self.dilations[::-1], (left, top, right, bottom))


@dataclass(frozen=True)
class Step:
    kind: Kind
    channels: int  # that it reads
    filters: int  # the channels of its result
    window: Window = Window()
    groups: int = 1
    source: int = 0
    target: int = 0
    option: int = 0  # see c/layers.h
    activation: Activation = Activation.NONE
    alpha: float = 0.0
    beta: float = 0.0
    weights: Tensor | None = None
    winograd: Tensor | None = None  # the weights again, transformed, for maps on which that pays
    bias: Tensor | None = None
    scale: Tensor | None = None  # a row of factors and a row of shifts, for after the activation
    in_pitch: int = 0  # channels with their padding
    out_pitch: int = 0

    def parameters(self) -> list[Tensor | None]:
        return [self.weights, self.winograd, self.bias, self.scale]

    def fields(self) -> list[int]:
        """The start of C's struct. The numbers of the other input and of the parameters follow."""
        sizes = [self.channels, self.filters, self.in_pitch, self.out_pitch]
        window = [size for part in self.window for size in part]
        settings = [self.groups, self.source, self.target, self.option, self.activation]
        return list(map(int, [self.kind, *sizes, *window, *settings]))
