"""Forked children for tests of races."""

import os
import signal
import traceback


def forked(job, seconds=60):
    """Start `job` in a child. Its exit status is what it returns, 99 if it raises, and -14 if it hangs."""
    if pid := os.fork():
        return pid
    status = 99
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(seconds)
        status = int(job() or 0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def status_of(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
