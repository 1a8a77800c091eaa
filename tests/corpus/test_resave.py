import filecmp

import pytest

import modelio
from tests.helpers.cases import cases_in
from tests.helpers.support import suite


@pytest.mark.parametrize("name", ["core", "ops"])
def test_1x_folders_are_reproduced_subfolders_included(name, tmp_path):
    cases = cases_in(suite(name) / "v1")
    assert cases
    for case in cases:
        modelio.save(case.model, tmp_path / case.name)
        files = [
            file.relative_to(case.model) for file in case.model.rglob("*") if file.is_file() and file.stat().st_size
        ]
        assert filecmp.cmpfiles(case.model, tmp_path / case.name, files, shallow=False)[1:] == ([], []), case
