"""The preprocessing that a model's yml file lists, as our steps. Each toolkit's names for them are in a module."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Callable
from typing import Any

from modelio.errors import FormatError, UnsupportedError
from modelio.formats.yml import (
    CLASSIFICATION_STEPS,
    DETECTION_STEPS,
    OLD_PADDLEX_STEPS,
    SEGMENTATION_STEPS,
    Yml,
    is_null,
)
from modelio.infer.images.recipes.classification import ClassificationRecipe
from modelio.infer.images.recipes.detection import DetectionRecipe
from modelio.infer.images.recipes.old_paddlex import old_paddlex_recipe
from modelio.infer.images.recipes.recipe import Recipe
from modelio.infer.images.recipes.segmentation import SegmentationRecipe
from modelio.infer.images.settings import call_with

_RECIPES: dict[tuple[str, ...], Callable[[Yml], Recipe]] = {
    CLASSIFICATION_STEPS: ClassificationRecipe,
    DETECTION_STEPS: DetectionRecipe,
    SEGMENTATION_STEPS: SegmentationRecipe,
    OLD_PADDLEX_STEPS: old_paddlex_recipe,
}
# Settings that do not change the pixels, and others at the one value that doesn't.
_HARMLESS = frozenset(
    """order channel_first is_channel_first return_numpy to_np ignore_orientation eval_mode infer_mode
    character_dict_path resize_box resize_bboxes label_padding_value down_ratio shift
    scale=0.4 stride=64 channel_num=3 output_fp16=false use_cv2=true keep_ratio=false is_scale=true
    use_padded_im_info=true max_side_limit=4000""".split()
)
_ADVICE = "Feed an array that you prepared, or pass --ignore-yml with --resize, --mean and --std."


def recipe_of(yml: Yml) -> Recipe | None:
    """None if the file lists no preprocessing."""
    keys = yml.step_list
    if keys is None:
        if key := _stray_steps(yml.content):
            raise UnsupportedError(f"{yml.path} has a section {key} in a form that modelio does not know. {_ADVICE}")
        return None
    named = named_steps(yml)
    try:
        recipe = _RECIPES[keys](yml)
    except ValueError as error:
        raise FormatError(f"{yml.path} has bad settings: {error}. {_ADVICE}") from None
    if unknown := list(dict.fromkeys(name for name, _ in named if name not in recipe.methods)):
        raise UnsupportedError(f"{yml.path} has preprocessing that modelio lacks: {', '.join(unknown)}. {_ADVICE}")
    for name, settings in named:
        call_with(getattr(recipe, recipe.methods[name]), settings, f"{yml.path}: step {name}", _HARMLESS, _ADVICE)
    recipe.finish()
    return recipe


def named_steps(yml: Yml) -> list[tuple[str, dict[str, Any]]]:
    """Each step's name and settings."""
    keys = yml.step_list
    if keys is None:
        return []
    if not isinstance(entries := yml.get(*keys), list):
        raise FormatError(f"{yml.path}: {'.'.join(keys)} must be a list of steps.")
    return [_name_and_settings(entry, yml) for entry in entries]


def _name_and_settings(entry: Any, yml: Yml) -> tuple[str, dict[str, Any]]:
    if isinstance(entry, dict) and isinstance(entry.get("type"), str):
        return entry["type"], {key: value for key, value in entry.items() if key != "type"}
    if isinstance(entry, dict) and len(entry) == 1:
        ((name, settings),) = entry.items()
        if isinstance(settings, dict) or is_null(settings):
            return name, {} if is_null(settings) else settings
    raise FormatError(f"{yml.path}: {reprlib.repr(entry)} is not a preprocessing step.")


def _stray_steps(content: dict[str, Any]) -> str | None:
    """A key, at the top or one below it, that seems to hold steps."""
    holders = [content, *(value for value in content.values() if isinstance(value, dict))]
    keys = (key for holder in holders for key, value in holder.items() if not is_null(value))
    return next((key for key in keys if re.search(r"pre.?process|transform(?!er)", key, re.IGNORECASE)), None)
