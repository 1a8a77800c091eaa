import collections

from tests.helpers.cases import op_cases


def test_no_two_archives_hold_a_case_of_one_name():
    counts = collections.Counter(case.name for case in op_cases())
    assert [name for name, count in counts.items() if count > 1] == []
