import gc
import os
import time

import pytest

from modelio import ModelioError
from modelio.converters.dygraph.isolate import Child, Crash

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def test_a_job_changes_only_its_own_copy():
    items = [1]
    assert Child(lambda: items.append(2) or items).result() == [1, 2]
    assert items == [1]


def test_a_child_leaves_the_parents_garbage_alone():
    finalised = []

    class Session:
        def __del__(self):
            finalised.append(os.getpid())

    session = Session()
    session.cycle = session
    del session
    assert set(Child(lambda: (gc.collect(), finalised)[1]).result()) <= {os.getpid()}


def test_a_crash_says_where():
    def die():
        os.abort()

    with pytest.raises(Crash, match="died") as crash:
        Child(die).result()
    assert crash.value.stack[0].text() == "os.abort()"


def test_a_hang_is_stopped():
    with pytest.raises(Crash, match="did not finish") as crash:
        Child(lambda: time.sleep(60), time_limit=0.05).result()
    assert crash.value.timed_out


def test_our_errors_come_back():
    def fail():
        raise ModelioError("no")

    with pytest.raises(ModelioError, match="no"):
        Child(fail).result()
