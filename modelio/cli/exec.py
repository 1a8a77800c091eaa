"""`modelio exec`"""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys

import click

from modelio.errors import ModelioError


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("program", metavar="COMMAND")
@click.argument("arguments", nargs=-1, metavar="[ARG]...")
def command(program: str, arguments: tuple[str, ...]) -> None:
    """Run COMMAND, and whatever it starts, with a stand-in `paddle` that infers through modelio.

    `paddle2onnx` is modelio's export there. The exit status is COMMAND's.

    \b
    modelio exec paddleocr ocr -i page.png
    modelio exec python serve.py
    """
    from modelio.infer.dropin.stand_in.environment import stand_in_environment

    environment = stand_in_environment()
    found = shutil.which(program, path=environment["PATH"])
    if found is None:
        hint = f" For a Python script, use `modelio exec python {program}`." if program.endswith(".py") else ""
        raise ModelioError(f"There is no command {program!r}, or it may not be run.{hint}")
    if sys.platform == "win32":  # where a process cannot be replaced
        raise click.exceptions.Exit(subprocess.call([found, *arguments], env=environment))
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(found, [found, *arguments], environment)
