import pytest

import modelio
from tests.helpers.cases import DATA, cases_in, op_cases


@pytest.mark.parametrize("case", op_cases() + cases_in(DATA / "reports.tar.xz"), ids=repr)
def test_gives_what_paddle_gave(case):
    case.verify(modelio.Predictor(case.model, device="cpu", threads=1).run)
