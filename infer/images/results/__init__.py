"""What a model's outputs mean, by its yml file: the results that PaddleX gives, under its keys."""

from __future__ import annotations

import dataclasses
import functools
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from modelio.errors import FormatError, ModelioError, UnsupportedError, suggest
from modelio.formats.labels import characters, class_names
from modelio.formats.yml import DETECTION_STEPS, SEGMENTATION_STEPS, HasFiles, Yml, find_yml, is_null
from modelio.infer.images.decode import ImageSource
from modelio.infer.images.preprocess import ImageFeeder, ImageOptions
from modelio.infer.images.recipes import named_steps
from modelio.infer.images.results.boxes import Boxes, Units
from modelio.infer.images.results.classes import Classes, Feature, MultiLabel
from modelio.infer.images.results.decoder import Decoder, Result
from modelio.infer.images.results.maps import Keypoints, LabelMap
from modelio.infer.images.results.outlines import Outlines
from modelio.infer.images.results.text import Table, Text
from modelio.infer.images.settings import call_with
from modelio.model.program import TensorSpec

# Settings that are read with the labels or the dictionary, or that do not change a result.
_HARMLESS = frozenset(
    """label_list class_id_map_file delimiter character_dict character_dict_path use_space_char character_type
    layout_nms=false layout_merge_bboxes_mode=union layout_unclip_ratio=1.0""".split()
)
_DETECTOR_SETTINGS = re.compile("draw.?threshold|layout_", re.IGNORECASE)
_SIZE_INPUTS = {"scale_factor", "im_shape", "im_size", "im_info"}  # with these a detector maps its own boxes back


def decoder_of(model: HasFiles, inputs: Sequence[TensorSpec]) -> Decoder:
    """Raises if the model has no yml file, or one that does not describe results that we know."""
    yml = find_yml(model)
    decoder = find_decoder(yml, inputs) if yml else None
    if decoder is None:
        cause = f"{yml.path} does not say" if yml else "The model has no yml file to say"
        raise ModelioError(f"{cause} what its outputs mean. Add a PostProcess section, or use the outputs as they are.")
    decoder.check_installed()
    return decoder


def predict(
    model: HasFiles,
    inputs: Sequence[TensorSpec],
    run: Callable[[Mapping[str, Any]], Sequence[Any]],
    image: ImageSource,
    **options: Any,
) -> Result:
    """`options` are `page` and the fields of `ImageOptions`."""
    known = ["page", *(field.name for field in dataclasses.fields(ImageOptions))]
    if unknown := next((name for name in options if name not in known), None):
        raise ModelioError(f"There is no image option {unknown!r}, only {known}.{suggest(unknown, known)}")
    decoder, page = decoder_of(model, inputs), options.pop("page", None)
    feeds, geometry = ImageFeeder(inputs, ImageOptions(**options), find_yml(model)).prepare(image, page=page)
    return decoder(run(feeds), geometry)


def to_json(result: Result) -> str:
    """On one line."""
    return json.dumps(result, default=np.ndarray.tolist, separators=(",", ":"), allow_nan=False)


def find_decoder(yml: Yml, inputs: Sequence[TensorSpec]) -> Decoder | None:
    """None if the file describes no results."""
    if yml.get("PostProcess") not in (None, {}):
        return _from_postprocess(yml)
    if key := next((key for key in yml.content if re.match("post.?process", key, re.I) and yml.get(key)), None):
        raise UnsupportedError(f"{yml.path} has a section {key}, which modelio knows only as PostProcess.")
    steps, old_kind = {name for name, _ in named_steps(yml)}, yml.get("_Attributes", "model_type")
    if "TopDownEvalAffine" in steps:
        return Keypoints()
    if "EvalAffine" in steps:
        raise UnsupportedError(f"{yml.path} describes bottom-up keypoints, which modelio cannot decode.")
    names = class_names(yml)
    if yml.step_list == DETECTION_STEPS or old_kind == "detector":
        settings = {key: value for key, value in yml.content.items() if _DETECTOR_SETTINGS.match(key)}
        make = functools.partial(Boxes, names, _units(yml, inputs), bool(yml.paddlex_model))
        return call_with(make, settings, str(yml.path), _HARMLESS)
    if yml.step_list == SEGMENTATION_STEPS or old_kind == "segmenter":
        return LabelMap(names)
    return Classes(names) if names or old_kind == "classifier" else None


def _units(yml: Yml, inputs: Sequence[TensorSpec]) -> Units:
    if any(spec.name in _SIZE_INPUTS for spec in inputs):
        return "image"
    return "fractions" if yml.get("arch") in ("SSD", "Face") else "tensor"


def _from_postprocess(yml: Yml) -> Decoder:
    name, settings = _postprocess(yml)
    make: Callable[..., Decoder]
    match name:
        case "Topk":
            make = functools.partial(Classes, class_names(yml))
        case "ClsPostProcess":
            make = functools.partial(Classes, class_names(yml), topk=1)
        case "MultiLabelThreshOutput":
            make = functools.partial(MultiLabel, class_names(yml))
        case "NormalizeFeatures":
            make = Feature
        case "DBPostProcess":
            make = Outlines
        case "CTCLabelDecode":
            is_arabic = "arabic" in f"{yml.paddlex_model} {settings.get('character_dict_path')}"
            make = functools.partial(Text, characters(yml), is_arabic)
        case "TableLabelDecode":
            merges = dict(named_steps(yml)).get("TableLabelEncode", {}).get("merge_no_span_structure")
            settings = {"merge_no_span_structure": merges} | settings
            make = functools.partial(Table, characters(yml), yml.paddlex_model not in ("", "SLANet"))
        case _:
            raise UnsupportedError(f"{yml.path} has postprocessing that modelio lacks: {name}.")
    return call_with(make, settings, f"{yml.path}: {name}", _HARMLESS)


def _postprocess(yml: Yml) -> tuple[str, dict[str, Any]]:
    """PaddleOCR names the step beside its settings. PaddleClas puts them under its name, and may list several."""
    after = yml.get("PostProcess")
    if not isinstance(after, dict):
        raise FormatError(f"{yml.path}: PostProcess must be a mapping.")
    if isinstance(after.get("name"), str):
        return after["name"], {key: value for key, value in after.items() if key != "name"}
    if after.keys() & {"label_list", "class_id_map_file"}:
        return "Topk", after
    name = after.get("main_indicator", next(iter(after)))
    settings = after.get(name) if isinstance(name, str) else name
    if not is_null(settings) and not isinstance(settings, dict):
        raise FormatError(f"{yml.path}: PostProcess must name its step, such as Topk or DBPostProcess.")
    return name, settings if isinstance(settings, dict) else {}
