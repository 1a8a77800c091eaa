"""Whole trained models, cut. These take minutes."""

import shutil

import numpy as np
import pytest

import modelio
from tests.helpers.cases import Case, cases_in
from tests.helpers.chains import chained, reloaded
from tests.helpers.support import suite

INTERMEDIATES = ["gru_crf_lod", "per_variable_params", "ppocr_cls", "ppocrv4_det", "ppocrv4_rec"]


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
@pytest.mark.parametrize("name", ["core", "zoo"])
def test_three_parts_chain(name, version, tmp_path):
    failures = {}
    for model in cases_in(suite(name)):
        if model.name.startswith(version):
            try:
                model.verify(chained(reloaded(modelio.split(model.model, parts=3), tmp_path / model.name)))
            except (AssertionError, modelio.ModelioError) as error:
                failures[model.name] = " ".join(str(error).split())[:300]
            shutil.rmtree(tmp_path / model.name, ignore_errors=True)
    assert not failures, "\n".join(map(": ".join, failures.items()))


@pytest.mark.parametrize("name", INTERMEDIATES)
def test_inner_tensors(name):
    recorded = Case(suite("intermediates") / name, suite("intermediates"))
    source_suite, _, source = recorded.meta["source"].partition("/")
    program = modelio.load(Case(suite(source_suite) / source, suite(source_suite)).model)
    variables = recorded.meta["vars"]
    extracted = modelio.Predictor(modelio.extract(program, outputs=variables))
    whole = modelio.Predictor(program, fetch=variables)
    with np.load(recorded.folder / "io.npz") as arrays:
        for k, (feeds, _) in enumerate(recorded.samples()):
            for variable, *values in zip(variables, whole.run(feeds), extracted.run(feeds), strict=True):
                for value in values:
                    want = arrays[f"s{k}.var.{variable}"]
                    np.testing.assert_allclose(np.asarray(value), want, recorded.meta["rtol"], recorded.meta["atol"])
    for variable in variables:
        parts = modelio.split(program, [variable])
        recorded.verify(chained(parts))
        assert (len(parts[1].inputs) == 1) == (variable in recorded.meta["cuts"])
        if variable not in recorded.meta["cuts"]:
            with pytest.raises(modelio.ModelioError, match="incomplete"):
                modelio.extract(program, inputs=[variable])
