"""Small models that real Paddle saved, and ways to look at their files."""

import shutil

from click.testing import CliRunner

from modelio.cli import main
from tests.helpers.cases import DATA, case, unpacked

# One convolutional classifier for each format.
CASES = {"fluid": "per_variable_params", "pdmodel": "edit_weights", "json": "json_classifier"}
FORMATS = list(CASES)


def report(name):
    return case(CASES.get(name, name), "reports.tar.xz")


def model_copy(name, folder):
    """Copy a model, named by its format or its case, into `folder`, and return the path that loads it."""
    source = report(name)
    shutil.copytree(source.folder, folder, ignore=shutil.ignore_patterns("case.json", "io.npz"), dirs_exist_ok=True)
    return folder / source.model.name


def training_copy(name, folder):
    """Copy a training program such as "adam_lr_change/2.6.2", and return its prefix."""
    shutil.copytree(unpacked(DATA / "training.tar.xz") / name, folder, dirs_exist_ok=True)
    return folder / "before"


def contents(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def cli(*arguments, status=0):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    assert "fault in modelio" not in result.output, result.output
    return result
