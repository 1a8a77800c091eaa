"""A write happens whole or not at all, and never leaves a program beside the wrong weights."""

import errno
import itertools
import os

import numpy as np
import pytest

import modelio
from modelio.converters.edit import verbs
from modelio.formats import atomic, held, write_program, writing
from modelio.model.program import FileLayout
from tests.helpers.models import FORMATS, contents, model_copy, report


def changed(path):
    """The model with both its program and its weights changed, so that old and new files do not go together."""
    program = modelio.load(path)
    verbs.rename(program, "conv2d_0.w_0", "a")
    verbs.set_value(program, "a", 3)
    return program


@pytest.mark.parametrize("format", FORMATS)
def test_nothing_is_replaced_unasked(format, tmp_path):
    path = model_copy(format, tmp_path)
    before = contents(tmp_path)
    with pytest.raises(modelio.ModelioError, match="--force"):
        modelio.save(changed(path), path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("format", FORMATS)
def test_saving_over_a_loaded_model(format, tmp_path, monkeypatch):
    monkeypatch.setattr(held, "SMALL_FILE", 0)
    path = model_copy(format, tmp_path)
    loaded, original = modelio.load(path), contents(tmp_path)
    modelio.save(changed(path), path, overwrite=True)
    assert (modelio.load(path).params["a"] == 3).all()
    assert loaded.params.location("conv2d_0.w_0") is None
    modelio.save(loaded, path, overwrite=True)
    restored = contents(tmp_path)
    assert restored == original


@pytest.mark.parametrize("format", FORMATS)
def test_a_full_disk_leaves_the_old_files(format, tmp_path, monkeypatch):
    def write_some(file, *_, **__):
        file.write(b"part")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path = model_copy(format, tmp_path)
    before = contents(tmp_path)
    monkeypatch.setattr(writing, "write_record", write_some)
    for destination in (path, tmp_path / "new" / path.name):
        with pytest.raises(modelio.ModelioError, match="No space left"):
            modelio.save(changed(path), destination, overwrite=True)
    assert contents(tmp_path) == before and not (tmp_path / "new").exists()


@pytest.mark.parametrize("format", FORMATS)
def test_an_interrupt_at_any_rename_is_undone(format, tmp_path, monkeypatch):
    path = model_copy(format, tmp_path)
    program, before, replace = changed(path), contents(tmp_path), os.replace
    program_file = program.path.relative_to(tmp_path).as_posix()
    states = []

    def interrupted(source, target):
        replace(source, target)
        states.append({name: data for name, data in contents(tmp_path).items() if ".modelio-" not in name})
        if next(renames) == limit:
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", interrupted)
    for limit in itertools.count():  # noqa: B007 - read by `interrupted`
        renames = itertools.count()
        try:
            modelio.save(program, path, overwrite=True)
            break
        except KeyboardInterrupt:
            assert contents(tmp_path) == before
    # A process killed outright stops at one of these states.
    assert limit >= 4
    assert all(state in (before, contents(tmp_path)) or program_file not in state for state in states)


def test_old_weight_files_do_not_outlive_their_program(tmp_path):
    path = model_copy("fluid", tmp_path)
    (path / "labels.txt").write_text("cat")
    program = modelio.load(path)
    for layout in (FileLayout(), FileLayout(weights_file="params"), FileLayout("model", "w")):
        program.layout = layout
        modelio.save(program, path, overwrite=True)
        assert set(contents(path)) == {layout.program_file, layout.weights_file, "labels.txt"}


def test_stale_layer_names_are_removed(tmp_path):
    path = model_copy("pdmodel", tmp_path)
    program = modelio.load(path)
    program.layout = FileLayout()
    modelio.save(program, path, overwrite=True)
    assert not (tmp_path / "model.pdiparams.info").exists()


def test_the_other_formats_program_is_not_left_beside_wrong_weights(tmp_path):
    path = model_copy("pdmodel", tmp_path)
    with pytest.raises(modelio.ModelioError, match="model.pdmodel uses model.pdiparams"):
        write_program(changed(report("json").model), tmp_path / "model.json", overwrite=True)
    twin = modelio.load(report("json").model, params=path.with_suffix(".pdiparams"))
    write_program(twin, tmp_path / "model.json")
    with pytest.warns(modelio.ModelioWarning, match="using model.json"):
        assert modelio.load(tmp_path).format == "json"


def test_weights_that_would_not_load_are_not_saved(tmp_path):
    program = modelio.load(report("json").model)
    program.params.put("linear_0.b_0", np.zeros(9, "float32"))
    with pytest.raises(modelio.ModelioError, match="'linear_0.b_0' should be"):
        modelio.save(program, tmp_path / "m.json")
    del program.params["linear_0.b_0"]
    with pytest.raises(modelio.ModelioError, match="no value for 'linear_0.b_0'"):
        modelio.save(program, tmp_path / "m.json")


@pytest.mark.parametrize("name, advice", [("m.onnx", "export"), ("m.pdiparams", "beside it")])
def test_a_destination_of_another_kind_is_refused(name, advice, tmp_path):
    with pytest.raises(modelio.ModelioError, match=advice):
        modelio.save(report("json").model, tmp_path / name)


@pytest.mark.skipif(os.name != "posix", reason="POSIX permissions")
def test_permissions_are_the_usual_ones_or_those_of_the_replaced_file(tmp_path):
    (tmp_path / "plain").touch()
    atomic.write_bytes(tmp_path / "file", b"1")
    assert (tmp_path / "file").stat().st_mode == (tmp_path / "plain").stat().st_mode
    (tmp_path / "file").chmod(0o440)
    atomic.write_bytes(tmp_path / "file", b"2", overwrite=True)
    assert (tmp_path / "file").stat().st_mode & 0o777 == 0o440
