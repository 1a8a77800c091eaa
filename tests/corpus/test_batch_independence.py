"""The usual kinds of model must be proved to keep their rows apart, or `batch` loses its speed on them."""

import pytest

import modelio
from modelio.converters.onnx.pipeline import lower_program
from modelio.infer.batch.independence import why_rows_may_mix
from tests.helpers.cases import Case
from tests.helpers.support import suite

PROVED = {
    "core": "v1/resnet14_combined v2/ernie3_medium v2/ppocrv4_rec v3/ppocr_cls v3/ppocrv4_det v3/ppocrv4_rec",
    "zoo": "v2/bert_qa v2/mobilenet_v1_qat v2/vit v3/crnn v3/gpt v3/pp_liteseg v3/segformer_b0 v3/swin v3/unet",
}


def cause(suite_name, name):
    root = suite(suite_name)
    return why_rows_may_mix(lower_program(modelio.load(Case(root / name, root).model)).graph)


@pytest.mark.parametrize(("suite_name", "name"), [(key, name) for key in PROVED for name in PROVED[key].split()])
def test_rows_are_proved_apart(suite_name, name):
    assert cause(suite_name, name) == ""


def test_a_vocoder_convolves_along_its_first_axis():
    assert "conv2d" in cause("zoo", "v3/hifigan")
