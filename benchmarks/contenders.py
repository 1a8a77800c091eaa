"""The engines that compare.py times, each in a process and an environment of its own."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
TURN_SECONDS = 0.05  # a shared machine's speed changes within a second, so turns are short and many
AS_INSTALLED = {"MODELIO_KERNELS": "", "PYTHONDONTWRITEBYTECODE": ""}  # or a start would time Python's compiler
ENVIRONMENTS = {
    "paddle2": ["paddlepaddle==2.6.2", "setuptools", "paddle2onnx==1.3.1"],
    "paddle2-gpu": ["paddlepaddle-gpu==2.6.2", "setuptools"],
    "paddle3": ["paddlepaddle==3.3.1", "setuptools"],
    "onnxruntime": ["onnxruntime"],
    "openvino": ["openvino"],
}


class Contender(NamedTuple):
    loader: str  # in worker.py
    environment: str | None  # None is this one
    form: str  # of the model
    variables: tuple[tuple[str, str], ...] = ()


def modelio_at(checkout, *variables):
    return Contender("modelio", None, "own", (("PYTHONPATH", str(checkout)), *variables))


OURS, KERNELS_OFF, OLDER = "modelio", "modelio, kernels off", "older modelio"
OPENVINO = {
    "OpenVINO": Contender("openvino", "openvino", "v2"),
    "OpenVINO static": Contender("openvino-static", "openvino", "v2"),
}
PADDLE = {"Paddle 2.6": Contender("paddle", "paddle2", "v2"), "Paddle 3.3": Contender("paddle", "paddle3", "v3")}
PEERS = {**PADDLE, "paddle2onnx": Contender("onnxruntime", "onnxruntime", "onnx"), **OPENVINO}
GPU_PEERS = {
    "Paddle 2.6": Contender("paddle", "paddle2-gpu", "v2"),
    "paddle2onnx": Contender("onnxruntime", None, "onnx"),
}


def python_of(name, peers):
    """The interpreter of an environment in the folder `peers`, which is made on first use."""
    if name is None:
        return Path(sys.executable)
    folder = peers / name
    if not (folder / "bin/python").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "-q", *ENVIRONMENTS[name]], check=True)
    return folder / "bin/python"


class Worker:
    """A contender's process. It is stopped between its turns, so that spinning threads disturb nobody."""

    def __init__(self, contender, arguments, peers, cache):
        self.process = subprocess.Popen(
            [python_of(contender.environment, peers), HERE / "worker.py", contender.loader, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            env={**os.environ, **AS_INSTALLED, "MODELIO_CACHE": str(cache), **dict(contender.variables)},
        )
        self.began = time.perf_counter()

    def started(self):
        """What it says of its start; None if it failed."""
        line = self.process.stdout.readline()
        return json.loads(line) | {"start_s": time.perf_counter() - self.began} if line else None

    def turn(self, seconds=TURN_SECONDS):
        self.process.send_signal(signal.SIGCONT)
        print(seconds, file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        self.process.send_signal(signal.SIGSTOP)
        return answer

    def close(self):
        self.process.kill()
        with contextlib.suppress(BrokenPipeError):
            self.process.communicate()
