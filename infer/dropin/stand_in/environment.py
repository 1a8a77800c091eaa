"""The environment in which a command, and whatever it starts, gets the stand-in."""

from __future__ import annotations

import os
import sys
import sysconfig
from pathlib import Path

_STARTUP = str(Path(__file__).with_name("startup"))


def stand_in_environment() -> dict[str, str]:
    """The scripts beside this Python come last on the PATH, so that its environment need not be activated."""
    python_path = [_STARTUP, os.environ.get("PYTHONPATH", "")]
    path = [_STARTUP, os.environ.get("PATH", os.defpath), sysconfig.get_path("scripts")]
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, python_path)),
        "PATH": os.pathsep.join(filter(None, path)),
        "MODELIO_PYTHON": sys.executable,
    }
