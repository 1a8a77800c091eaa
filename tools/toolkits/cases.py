"""The yml files, image sizes and made-up model outputs that are recorded."""

from dataclasses import dataclass, field

import numpy as np


@dataclass
class Case:
    yml: str
    sizes: tuple = ((37, 53), (61, 29))
    outputs: list = field(default_factory=list)
    task: str = ""  # PaddleX 3's module for the model


def picture(size):
    """Waves and noise, so that a wrong position and a wrong filter both show."""
    rows, columns, channels = np.ogrid[: size[0], : size[1], :3]
    waves = 90 * np.sin(rows / 5 + channels) * np.cos(columns / 7 - channels)
    return (128 + waves + (rows * 7919 + columns * columns * 31 + channels * 13) % 71 - 35).astype("uint8")


def sample(tensor):
    """Rows and columns from all over, the edges included, to keep the recording small."""
    rows, columns = (np.unique(np.linspace(0, length - 1, 12).round().astype(int)) for length in tensor.shape[-2:])
    return tensor[..., rows, :][..., columns]


def _chances(*shape):
    weights = np.random.default_rng(0).random(shape) ** 8
    return (weights / weights.sum(-1, keepdims=True)).astype("float32")


def _text_map():
    """Upright, slanted, curved, faint and tiny lines, one at the edge, and a ring."""
    y, x = np.mgrid[:96, :128]
    lines = [
        (0.9, (abs(y - 10) < 4) & (abs(x - 40) < 30)),
        (0.8, (abs(y - 22 - x / 4) < 4) & (abs(x - 35) < 25)),
        (0.85, (abs(y - 70 - 6 * np.sin(x / 9)) < 5) & (abs(x - 38) < 32)),
        (0.45, (abs(y - 25) < 4) & (abs(x - 100) < 15)),
        (0.9, (abs(y - 38) < 2) & (abs(x - 100) < 2)),
        (0.95, (y < 7) & (x > 95)),
        (0.95, abs(np.hypot(y - 70, x - 104) - 14) < 5),
    ]
    return (sum(level * area for level, area in lines) + (x + y) % 3 / 64).astype("float32")[None, None]


def _boxes(extra_columns=0):
    rows = [
        [0, 0.9, 2.5, 3, 20, 25.25],
        [1, 0.5, 1, 1, 9, 9],
        [1, 0.7, -4, -2, 70, 12],
        [-1, 0.9, 0, 0, 5, 5],
        [2, 0.8, 0, 0, 60, 70],
        [0, 0.95, 8, 8, 8, 20],
        [1, 0.6, 10, 12, 22, 30],
    ]
    extra = np.array([[3, 1, 2, 0, 9, 8, 2], [5, 1, 2, 4, 9, 8, 7], [20, 4, -3, 1, 2, 9, 40], [9] * 7]).T
    return [np.hstack([rows, extra[:, :extra_columns]]).astype("float32"), np.array([7], "int32")]


def _masked_boxes():
    masks = np.arange(3 * 37 * 53).reshape(3, 37, 53) % 7 < 3
    return [_boxes()[0][[0, 1, 6]], np.array([3], "int32"), masks.astype("int32")]


def _heat_maps():
    y, x = np.mgrid[:16, :12]
    peaks = [(5.3, 7.8, 0.9), (2.4, 3.1, 0.5), (0.2, 8, 0.7), (8.6, 12.7, 0.3), (6, 6, -0.1)]
    maps = [top * np.exp(-((x - across) ** 2 + (x - across + y - down) ** 2) / 8) for across, down, top in peaks]
    return [np.array([maps], "float32"), np.zeros((1, 5), "int64")]


def _table():
    scores = _chances(1, 10, 7) + np.eye(7, dtype="float32")[[1, 5, 3, 4, 0, 5, 2, 6, 1, 5]]
    return [np.random.default_rng(0).random((1, 10, 8), "float32"), scores]


def _paddlex(task, name, body, outputs, **options):
    return Case(f"Global: {{model_name: {name}}}\n{body}\n", outputs=outputs, task=task, **options)


_NORMALIZE = "NormalizeImage: {mean: [0.4, 0.5, 0.6], std: [0.2, 0.3, 0.25], scale: 0.00392156862745098, order: ''}"
_TOPK = "Topk: {topk: 3, label_list: [a, b, c, d, e]}"


def _classifier(steps, after=_TOPK, task="image_classification"):
    body = f"PreProcess: {{transform_ops: [{steps}, {_NORMALIZE}, ToCHWImage: null]}}\nPostProcess: {{{after}}}"
    return _paddlex(task, "ResNet18", body, [_chances(1, 5)])


def _text_detector(name, resize, after="", sizes=((150, 200), (90, 1400))):
    body = f"""PreProcess:
  transform_ops:
  - DecodeImage: {{channel_first: false, img_mode: BGR}}
  - DetLabelEncode: null
  - DetResizeForTest: {resize}
  - NormalizeImage: {{mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225], order: hwc, scale: 1./255.}}
  - ToCHWImage: null
  - KeepKeys: {{keep_keys: [image]}}
PostProcess: {{name: DBPostProcess, {after}}}"""
    return _paddlex("text_detection", name, body, [_text_map()], sizes=sizes)


def _recogniser(name, characters):
    body = f"""PreProcess:
  transform_ops:
  - DecodeImage: {{channel_first: false, img_mode: BGR}}
  - MultiLabelEncode: {{gtc_encode: NRTRLabelEncode}}
  - RecResizeImg: {{image_shape: [3, 48, 320]}}
PostProcess: {{name: CTCLabelDecode, character_dict: {characters}}}"""
    return _paddlex("text_recognition", name, body, [_chances(1, 20, 6)], sizes=((30, 101), (20, 333), (9, 900)))


def _table_reader(name):
    body = """PreProcess:
  transform_ops:
  - DecodeImage: {channel_first: false, img_mode: BGR}
  - TableLabelEncode: {merge_no_span_structure: true, max_text_length: 500}
  - TableBoxEncode: {in_box_format: xyxyxyxy}
  - ResizeTableImage: {max_len: 40}
  - NormalizeImage: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225], order: hwc, scale: 1./255.}
  - PaddingTableImage: {size: [40, 40]}
  - ToCHWImage: null
PostProcess: {name: TableLabelDecode, character_dict: [<tr>, </tr>, <td>, <td, '>']}"""
    return _paddlex("table_structure_recognition", name, body, _table())


_RESIZE = "{type: Resize, target_size: [32, 48]}"


def _detector(first=_RESIZE, last="", normalize="", outputs=None, threshold=0.5, task="object_detection", **options):
    steps = f"{first}, {{type: NormalizeImage, {normalize}}}, type: Permute, {last}"
    body = f"Preprocess: [{steps}]\nlabel_list: [cat, dog, image]\ndraw_threshold: {threshold}"
    return _paddlex(task, "FasterRCNN-ResNet50", body, outputs or _boxes(), **options)


def _segmenter(steps):
    labels = (np.arange(32 * 64).reshape(1, 32, 64) // 5 % 7).astype("int32")
    return _paddlex("semantic_segmentation", "SeaFormer_tiny", f"Deploy: {{transforms: [{steps}]}}", [labels])


_PERSON = "{type: TopDownEvalAffine, trainsize: [48, 64]"
_MULTI_LABEL = "MultiLabelThreshOutput: {threshold: 0.001, label_list: [a, b, c, d, e]}"
PADDLEX3 = {
    "classes": _classifier("ResizeImage: {resize_short: 24}, CropImage: {size: 21}"),
    "classes_oblong": _classifier("ResizeImage: {size: [40, 22]}, CropImage: {size: [31, 20]}", "Topk: {topk: 9}"),
    "classes_pil": _classifier("ResizeImage: {size: 20, backend: pil, interpolation: bicubic}"),
    "multi_label": _classifier("ResizeImage: {size: 70}", _MULTI_LABEL, "image_multilabel_classification"),
    "feature": _classifier("ResizeImage: {size: 16, return_numpy: false}", "NormalizeFeatures: null", "image_feature"),
    "outlines_v4": _text_detector("PP-OCRv4_mobile_det", "{resize_long: 960}", "unclip_ratio: 1.5"),
    "outlines_v6": _text_detector("PP-OCRv6_small_det", "null", "thresh: 0.2, box_thresh: 0.4", ((1500, 2000),)),
    "outlines_slow": _text_detector("PP-OCRv6_tiny_det", "{resize_long: 64}", "score_mode: slow, use_dilation: true"),
    "outlines_seal": _text_detector(
        "PP-OCRv4_mobile_seal_det", "{resize_long: 300}", "box_type: poly, unclip_ratio: 0.5"
    ),
    "outlines_fixed": _text_detector("PP-OCRv3_mobile_det", "{image_shape: [64, 96]}", "max_candidates: 4"),
    "outlines_ratio": _text_detector("PP-OCRv3_mobile_det", "{image_shape: [64, 96], keep_ratio: true}"),
    "text": _recogniser("PP-OCRv5_mobile_rec", "[a, 中, '=', '0']"),
    "text_arabic": _recogniser("arabic_PP-OCRv5_mobile_rec", "[ب, ت, '1', '2']"),
    "table": _table_reader("SLANet"),
    "table_padded": _table_reader("SLANet_plus"),
    "boxes": _detector(),
    **{
        f"boxes_keep_ratio_{code}": _detector(
            f"{{type: Resize, target_size: [25, 45], keep_ratio: true, interp: {code}}}", "type: PadStride"
        )
        for code in range(5)
    },
    "boxes_norm_none": _detector(normalize="norm_type: none, mean: [1, 2, 3], std: [4, 5, 6], is_scale: false"),
    "boxes_padded": _detector("{type: Resize, target_size: [40, 40], keep_ratio: true}, {type: Pad, size: [40, 44]}"),
    "boxes_by_class": _detector(threshold="{0: 0.92, 1: 0.4}", outputs=[_boxes()[0][[0, 1, 2, 6]], np.int32([4])]),
    "boxes_ordered": _detector(outputs=_boxes(1), threshold=0.65),
    "boxes_ordered_twice": _detector(outputs=_boxes(2)),
    "boxes_rotated": _detector(outputs=_boxes(4)),
    "masks": _detector(outputs=_masked_boxes(), task="instance_segmentation", sizes=((37, 53),)),
    "warp": _detector("{type: WarpAffine, input_h: 32, input_w: 40, keep_res: false}"),
    "warp_unscaled": _detector("type: WarpAffine"),
    "keypoints": _detector(_PERSON + "}", outputs=_heat_maps(), task="keypoint_detection"),
    "keypoints_udp": _detector(_PERSON + ", use_udp: true}", outputs=_heat_maps(), task="keypoint_detection"),
    "label_map": _segmenter("{type: Resize, target_size: [50, 30]}, type: Normalize"),
    "label_map_stretched": _segmenter(
        "{type: Resize, target_size: [50, 30], keep_ratio: false, size_divisor: 4}, type: Normalize"
    ),
    "label_map_unsized": _segmenter("{type: Normalize, mean: [0.1, 0.2, 0.3]}"),
}


def _old(version, kind, steps, model="Any", more=""):
    head = f"version: {version}\nModel: {model}\n_Attributes: {{model_type: {kind}}}\n{more}"
    return Case(f"{head}\nTransforms: [{steps}]\n")


_RANGE = "Normalize: {mean: [0.1, 0.2, 0.3], std: [0.5, 0.6, 0.7], min_val: [0, 10, 20], max_val: [255, 200, 250]}"
PADDLEX1 = {
    "classifier": _old(
        "1.3.11", "classifier", "ResizeByShort: {short_size: 20}, CenterCrop: {crop_size: 15}, " + _RANGE
    ),
    "bgr": _old("1.3.11", "classifier", "Normalize: {}", more="TransformsMode: BGR"),
    "yolo": _old("1.3.11", "detector", "Resize: {target_size: [40, 24], interp: CUBIC}, Normalize: {}"),
    "rcnn": _old(
        "1.3.11",
        "detector",
        "Normalize: {}, ResizeByShort: {short_size: 25, max_size: 45}, Padding: {coarsest_stride: 16}",
        "FasterRCNN",
    ),
    "rcnn_fixed": _old("1.3.11", "detector", "Normalize: {}, Padding: {target_size: [56, 64]}", "FasterRCNN"),
    "segmenter": _old(
        "1.3.11", "segmenter", "ResizeByLong: {long_size: 40}, Padding: {target_size: [44, 30]}, Normalize: {}"
    ),
    "segmenter_short": _old("1.3.11", "segmenter", "Resize: {target_size: [44, 30]}, ResizeByShort: {short_size: 21}"),
}
PADDLEX2 = {
    "classifier": _old(
        "2.1.0", "classifier", "ResizeByShort: {short_size: 20}, CenterCrop: {crop_size: 15}, " + _RANGE
    ),
    "stretched": _old("2.1.0", "detector", "Resize: {target_size: [40, 24]}, Normalize: {is_scale: true}"),
    "fitted": _old(
        "2.1.0",
        "detector",
        "Resize: {target_size: [40, 24], keep_ratio: true}, Padding: {target_size: [44, 31], pad_mode: 1}",
    ),
    "limited": _old("2.1.0", "detector", "ResizeByShort: {short_size: 25, max_size: 45, interp: NEAREST}"),
    "segmenter": _old(
        "2.1.0", "segmenter", "ResizeByLong: {long_size: 40}, Padding: {size_divisor: 16}, Normalize: {}"
    ),
}
PPDET = {
    "keep_ratio": Case("Preprocess: [{type: Resize, target_size: [25, 45], keep_ratio: true, interp: 1}]"),
    "norm_none": Case("Preprocess: [{type: NormalizeImage, norm_type: none, mean: [1, 2, 3], std: [4, 5, 6]}]"),
    "letterbox": Case("Preprocess: [{type: LetterBoxResize, target_size: [32, 40]}]"),
    "bottom_up": Case("Preprocess: [{type: EvalAffine, size: 64}]"),
}
PADDLESEG = {
    "stretched": Case("Deploy: {transforms: [{type: Resize, target_size: [40, 24]}, type: Normalize]}"),
    "by_long": Case(
        "Deploy: {transforms: [{type: ResizeByLong, long_size: 40}, {type: Padding, target_size: [48, 42]}]}"
    ),
    "by_short": Case("Deploy: {transforms: [{type: ResizeByShort, short_size: 20}]}"),
    "limit_long": Case("Deploy: {transforms: [{type: LimitLong, max_long: 58, min_long: 55}]}"),
}
CASES = {"paddlex3": PADDLEX3, "paddlex2": PADDLEX2, "paddlex1": PADDLEX1, "ppdet": PPDET, "paddleseg": PADDLESEG}
