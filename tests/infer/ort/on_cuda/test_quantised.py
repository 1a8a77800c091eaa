import numpy as np
import pytest

import modelio
from modelio.infer.quantize import quantize_program
from modelio.infer.quantize.samples import Reading
from tests.helpers.wide_models import convnet, images, perceptron, sequences


@pytest.mark.parametrize("weights_only", [False, True])
@pytest.mark.parametrize("model, samples", [(perceptron, sequences), (convnet, images)])
def test_a_quantised_model_computes_as_on_the_cpu(model, samples, weights_only, request):
    small = quantize_program(model(), samples(32), Reading(), 1, weights_only, 1, False).program
    x = samples(4, seed=1)
    want = small(x)
    request.getfixturevalue("computing")
    predictor = modelio.Predictor(small, "cuda", cache=False)
    (got,) = predictor.run({"x": x})
    assert np.sqrt(np.mean(np.square(got - want))) < 0.005 * want.std()  # a last bit can move a value to the next code
