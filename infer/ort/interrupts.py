"""Lets Ctrl-C stop ONNX Runtime, which otherwise keeps Python from seeing it until the run ends, if it ever does."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from modelio.infer.ort import cuda

_options: Any = None


def run_options() -> Any:
    """What to pass to a run: None, except inside `interruptible`."""
    return _options


@contextmanager
def interruptible() -> Iterator[None]:
    """For commands only, since a process has one wake-up socket and the caller's event loop may need it."""
    import signal
    import socket

    global _options
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    options = cuda.onnxruntime().RunOptions()
    options.log_severity_level = 4
    reader, writer = socket.socketpair()
    writer.setblocking(False)

    def watch() -> None:
        with reader:
            while numbers := reader.recv(1):
                if signal.getsignal(numbers[0]) is signal.default_int_handler:
                    options.terminate = True

    threading.Thread(target=watch, daemon=True).start()
    previous, _options = signal.set_wakeup_fd(writer.fileno()), options
    try:
        yield
    finally:
        _options = None
        signal.set_wakeup_fd(previous)
        writer.close()
