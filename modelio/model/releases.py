"""Paddle's releases, as a file's version tells them."""

from __future__ import annotations

from typing import TypeAlias

Release: TypeAlias = tuple[int, int]  # major and minor

UNKNOWN = (0, 0)
BETA_3 = (2, 99)  # the betas of 3.0 write its formats, but still compute what 2.6 does
LATEST = (3, 3)
# Version 1 is also what modelio writes, and what later releases read with their own meaning.
BY_PIR_VERSION = {2: (3, 1), 3: (3, 2)}


def of_desc_version(version: int | None) -> Release:
    if not version:
        return UNKNOWN
    return version // 10**6, version // 1000 % 1000
