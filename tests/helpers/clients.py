"""Real programs that use `paddle`, given the corpus's models and kept off the network."""

import os
import shutil

import yaml

_DECODE = {"DecodeImage": {"channel_first": False, "img_mode": "BGR"}}
_IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225], "order": "hwc", "scale": "1./255."}
_OFFLINE = """
import os, sys

def refuse_the_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        print("The client tried to use the network:", event, arguments, file=sys.stderr, flush=True)
        os._exit(9)

if hasattr(sys, "addaudithook"):  # Paddle 1.8 has Python 3.7, and runs only LAC, which holds its own models
    sys.addaudithook(refuse_the_network)
"""
# Each defines `read(source)`, which gives a list of texts. They run in the folder that `lay_out` fills.
PROGRAMS = {
    "paddleocr3": """
from paddleocr import PaddleOCR

ocr = PaddleOCR(
    text_detection_model_name="PP-OCRv4_mobile_det", text_detection_model_dir="v3/det",
    text_recognition_model_name="PP-OCRv4_mobile_rec", text_recognition_model_dir="v3/rec",
    use_doc_orientation_classify=False, use_doc_unwarping=False, use_textline_orientation=False, **options,
)
read = lambda page: ocr.predict(page)[0]["rec_texts"]
""",
    "paddleocr2": """
from paddleocr import PaddleOCR

ocr = PaddleOCR(
    det_model_dir="v2/det", rec_model_dir="v2/rec", cls_model_dir="v2/cls",
    use_angle_cls=True, show_log=False, **options,
)
read = lambda page: [text for _, (text, _) in ocr.ocr(page)[0]]
""",
    "lac": """
from LAC import LAC

read = LAC(mode="seg").run
""",
}


def lay_out(core, folder):
    """The PP-OCRv4 models as each release of paddleocr expects them. The yml files are what PaddleX 3.7 reads."""
    for generation, suffix in (("v2", "pdmodel"), ("v3", "json")):
        for name, case in (("det", "ppocrv4_det"), ("rec", "ppocrv4_rec"), ("cls", "ppocr_cls")):
            (folder / generation / name).mkdir(parents=True)
            for ending in (suffix, "pdiparams"):
                source = core / generation / case / f"model.{ending}"
                shutil.copyfile(source, folder / generation / name / f"inference.{ending}")
    characters = [line for line in (core / "v3/ppocrv4_rec/keys.txt").read_text(encoding="utf-8").split("\n") if line]
    described = {
        "det": (
            [_DECODE, {"DetResizeForTest": {"resize_long": 960}}, {"NormalizeImage": _IMAGENET}, {"ToCHWImage": None}],
            {"name": "DBPostProcess", "thresh": 0.3, "box_thresh": 0.6, "max_candidates": 1000, "unclip_ratio": 1.5},
        ),
        "rec": (
            [_DECODE, {"RecResizeImg": {"image_shape": [3, 48, 320]}}],
            {"name": "CTCLabelDecode", "character_dict": characters},
        ),
    }
    for name, (steps, after) in described.items():
        content = {
            "Global": {"model_name": f"PP-OCRv4_mobile_{name}"},
            "PreProcess": {"transform_ops": steps},
            "PostProcess": after,
        }
        text = yaml.safe_dump(content, allow_unicode=True, sort_keys=False)
        (folder / "v3" / name / "inference.yml").write_text(text, encoding="utf-8")


def offline_environment(folder):
    """The clients would look for model hosts and updates. One that still tries ends before it sends anything."""
    (folder / "offline").mkdir(exist_ok=True)
    (folder / "offline/sitecustomize.py").write_text(_OFFLINE)
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(folder / "offline"), os.environ.get("PYTHONPATH")])),
        "PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK": "True",
        "PADDLE_PDX_CACHE_HOME": str(folder / "paddlex"),
        "PADDLE_OCR_BASE_DIR": str(folder / "paddleocr"),
        "NO_ALBUMENTATIONS_UPDATE": "1",
        "HF_HUB_OFFLINE": "1",
    }
