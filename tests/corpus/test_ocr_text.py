import itertools

import pytest

import modelio
from tests.helpers.cases import Case
from tests.helpers.support import suite


@pytest.mark.parametrize("generation", ["v2", "v3"])
def test_the_recogniser_reads_its_lines(generation):
    root = suite("core")
    case = Case(root / generation / "ppocrv4_rec", root)
    characters = ["", *(root / "v2/ppocrv4_rec/keys.txt").read_text(encoding="utf-8").split("\n")[:6623], " "]
    predictor = modelio.Predictor(case.model, "cpu")
    for (feeds, _), lines in zip(case.samples(), case.meta["text"], strict=True):
        best = predictor.run(feeds)[0].argmax(-1)
        assert ["".join(characters[n] for n, _ in itertools.groupby(row)) for row in best] == lines
