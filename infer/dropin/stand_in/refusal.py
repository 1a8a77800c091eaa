"""What stands for the parts of Paddle that modelio lacks."""

from __future__ import annotations

from abc import ABCMeta
from typing import NoReturn

from modelio.errors import UnsupportedError


def refuse(name: str) -> NoReturn:
    raise UnsupportedError(
        f"{name} is not available: this `{name.partition('.')[0]}` is modelio's stand-in, which only runs and exports "
        "saved models. For anything else, install Paddle and run without `modelio exec` or modelio.stand_in()."
    )


class Refused(ABCMeta):
    """A class, since programs import, subclass and test for much that they never use. Calling it raises."""

    def __getattr__(cls, name: str) -> Refused:
        if name.startswith("_") or "_paddle_name" not in vars(cls):  # a program's own subclass has what it has
            raise AttributeError(name)
        found = refused(f"{vars(cls)['_paddle_name']}.{name}")
        setattr(cls, name, found)
        return found

    def __call__(cls, *_arguments: object, **_named: object) -> NoReturn:
        refuse(str(cls._paddle_name))


def refused(name: str) -> Refused:
    module, _, last = name.rpartition(".")
    return Refused(last, (), {"_paddle_name": name, "__module__": module})
