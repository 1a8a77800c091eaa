"""Runs one toolkit on its cases, and writes tests/data/toolkits/TOOLKIT.npz."""

import importlib
import importlib.util
import json
import os
import sys
import tempfile
import types
from pathlib import Path
from unittest.mock import MagicMock

import cv2
import numpy as np
import yaml

from tools.toolkits.cases import CASES, picture, sample

_RESULT_KEYS = """class_ids scores label_names feature dt_polys dt_scores rec_text rec_score bbox structure
    structure_score boxes masks kpts pred""".split()


def paddlex3(case, settings, path):
    """PaddleX's own predictor, around a runner that notes its feeds and gives the case's outputs."""
    module = importlib.import_module(f"paddlex.inference.models.{case.task}.predictor")
    own = [item for item in vars(module).values() if isinstance(item, type) and item.__module__ == module.__name__]
    (predictor,) = [item for item in own if issubclass(item, _runner_predictor())]
    fed = []

    def runner(x):
        fed.extend(x)
        return [output.copy() for output in case.outputs]

    name = settings["Global"]["model_name"]
    (result,) = predictor(runner=runner, model_name=name, model_dir=Path(path).parent, model_config=settings)(path)
    names = ["im_shape", "image", "scale_factor"] if len(fed) == 3 else ["image"]
    found = {key: result[key] for key in _RESULT_KEYS if key in result}
    for key in ("class_ids", "feature"):  # some predictors leave the batch axis on these
        if key in found:
            found[key] = np.ravel(found[key])
    return dict(zip(names, fed)), found


def _runner_predictor():
    return importlib.import_module("paddlex.inference.models.predictors").RunnerPredictor


def _alone(name, *absent):
    """A module without its packages' __init__, and with stand-ins for imports that its image steps never use."""
    parts = name.split(".")
    if parts[0] not in sys.modules:
        root = Path(importlib.util.find_spec(parts[0]).origin).parent
        for depth in range(1, len(parts)):
            package = sys.modules[".".join(parts[:depth])] = types.ModuleType(".".join(parts[:depth]))
            package.__path__ = [str(root.joinpath(*parts[1:depth]))]
    for other in absent:
        sys.modules.setdefault(other, MagicMock(serializable=lambda step: step))
        sys.modules[other].manager.TRANSFORMS.add_component = lambda step: step
        parent, _, child = other.rpartition(".")
        if parent in sys.modules:
            setattr(sys.modules[parent], child, sys.modules[other])
    return importlib.import_module(name)


def _steps(module, entries):
    for entry in entries:
        name, settings = (entry.pop("type"), entry) if "type" in entry else next(iter(entry.items()))
        yield getattr(module, name)(**settings)


def _batch(pixels):
    return pixels.transpose(2, 0, 1)[None].astype("float32")


def _sample_of(path):
    pixels = cv2.imread(path)[..., ::-1].copy()
    return {"image": pixels, "im_shape": np.float32(pixels.shape[:2]), "scale_factor": np.ones(2, "float32")}


def paddlex1(_case, settings, path):
    kind = {"classifier": "cls", "detector": "det", "segmenter": "seg"}[settings["_Attributes"]["model_type"]]
    absent = ("imghdr", "paddlex.utils", "paddlex.utils.logging", "pycocotools", "pycocotools.mask")
    module = _alone(f"paddlex.cv.transforms.{kind}_transforms", *absent)
    sys.modules["imghdr"].what.return_value = "png"
    steps = module.Compose(list(_steps(module, settings["Transforms"])))
    steps.to_rgb = settings.get("TransformsMode", "RGB") == "RGB"
    pixels, *rest = steps(path)
    if settings["Model"] == "FasterRCNN":
        return {"image": _batch(pixels), "im_info": rest[0]["im_resize_info"][None]}, None
    return {"image": _batch(pixels)}, None


def paddlex2(_case, settings, path):
    module, data = _alone("paddlex.cv.transforms.operators", "sklearn", "sklearn.decomposition"), _sample_of(path)
    for step in _steps(module, settings["Transforms"]):
        data = step(data)
    sizes = ("im_shape", "scale_factor") if settings["_Attributes"]["model_type"] == "detector" else ()
    return {"image": _batch(data["image"]), **{key: data[key][None] for key in sizes}}, None


def ppdet(_case, settings, path):
    absent = ("ppdet.core", "ppdet.core.workspace", "ppdet.data.reader", "ppdet.utils", "ppdet.utils.logger", "paddle")
    absent += ("paddle.nn", "paddle.nn.functional", "pycocotools", "pycocotools.mask")
    steps, data = types.SimpleNamespace(), _sample_of(path)
    for name in ("keypoint_operators", "mot_operators", "operators"):
        vars(steps).update(vars(_ppdet_module(name, absent)))
    for step in _steps(steps, settings["Preprocess"]):
        data = step(data)
    # These are the steps for evaluation, whose im_shape is not rounded as that of deployment is.
    return {"image": _batch(data["image"]), "scale_factor": data["scale_factor"][None]}, None


def _ppdet_module(name, absent):
    _alone("ppdet.data.transform.op_helper", *absent)
    if "ppdet.modeling" not in sys.modules:
        package = sys.modules["ppdet.modeling"] = types.ModuleType("ppdet.modeling")
        package.__path__ = [str(Path(sys.modules["ppdet"].__path__[0], "modeling"))]
    return importlib.import_module(f"ppdet.data.transform.{name}")


def paddleseg(_case, settings, path):
    module = _alone("paddleseg.transforms.transforms", "paddleseg.cvlibs", "paddleseg.utils")
    data = module.Compose(list(_steps(module, settings["Deploy"]["transforms"])))({"img": path})
    return {"image": data["img"][None]}, None


def record(toolkit, path):
    arrays, notes = {}, {}
    for name, case in CASES[toolkit].items():
        for size in case.sizes:
            cv2.imwrite(path, picture(size)[..., ::-1])
            feeds, result = globals()[toolkit](case, yaml.safe_load(case.yml), path)
            key = "{} {}x{}".format(name, *size)
            notes[key] = {"shapes": {feed: value.shape for feed, value in feeds.items()}, "result": result}
            arrays |= {f"{key} {feed}": sample(value) for feed, value in feeds.items()}
    text = json.dumps(notes, default=lambda value: value.tolist()).encode()
    folder = Path(__file__).parents[2] / "tests/data/toolkits"
    folder.mkdir(exist_ok=True)
    np.savez_compressed(folder / f"{toolkit}.npz", notes=np.frombuffer(text, "uint8"), **arrays)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK": "True", "PADDLE_PDX_CACHE_HOME": scratch}
        record(sys.argv[1], str(Path(scratch, "picture.png")))
