"""Tells a fault that stops the job from one that is a row's own."""

from __future__ import annotations

import errno

from modelio.errors import ModelioError

# What the system answers about a file that is itself no good. Any other number is about the disk or the machine.
_OF_THE_FILE = (None, errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.EACCES, errno.EPERM, errno.EINVAL)


class JobStopped(ModelioError):
    """A fault of the model, of a whole file or of the machine. No row is charged with it."""


def stopped(cause: object) -> JobStopped:
    return JobStopped(f"{str(cause).rstrip('.')}. The job stopped, and its finished parts are kept.")


def require_own_fault(error: BaseException, name: str) -> None:
    """Call before an error in reading the file `name` is recorded as a row's."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, JobStopped):
            raise cause
        if isinstance(cause, OSError) and cause.errno not in _OF_THE_FILE:
            raise stopped(f"Cannot read {name}: {cause.strerror}") from None
        cause = cause.__context__
