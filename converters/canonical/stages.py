"""What follows each stage of a conversion: MODELIO_VERIFY checks its result, and MODELIO_DEBUG prints it too."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

from modelio.converters.canonical.ir import Canonical
from modelio.errors import InternalError


def after_stage(stage: str, canonical: Canonical) -> None:
    if is_watched():
        from modelio.converters.canonical.text import to_text
        from modelio.converters.canonical.verify import verify

        inspect_stage(stage, lambda: to_text(canonical), lambda: verify(canonical))


def is_watched() -> bool:
    return bool(os.environ.get("MODELIO_VERIFY") or os.environ.get("MODELIO_DEBUG"))


def inspect_stage(stage: str, text: Callable[[], str], verify: Callable[[], None]) -> None:
    if os.environ.get("MODELIO_DEBUG"):
        print(f"// After {stage}\n{text()}\n", file=sys.stderr)
    try:
        verify()
    except InternalError as error:
        raise InternalError(f"After {stage}: {error}") from None
