import pytest

from modelio.errors import InternalError
from modelio.registry import Registry


def test_a_second_entry_for_a_name_is_refused():
    rules = Registry("rule")
    assert rules.register("abs", "absolute")(abs) is abs
    with pytest.raises(InternalError, match="'abs' has more than one rule"):
        rules.add("abs", round)
    assert dict(rules) == {"abs": abs, "absolute": abs}


def test_a_package_is_imported_at_the_first_lookup(tmp_path, monkeypatch):
    (tmp_path / "some_rules").mkdir()
    (tmp_path / "some_rules/__init__.py").write_text(
        "from modelio.registry import Registry\nRULES = Registry('rule', __name__)"
    )
    (tmp_path / "some_rules/family.py").write_text("from some_rules import RULES\nRULES.add('one', 1)")
    monkeypatch.syspath_prepend(tmp_path)
    assert __import__("some_rules").RULES.get("one") == 1
