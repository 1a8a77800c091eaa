"""Shell commands that are safe to show and to paste."""

from __future__ import annotations

import os
import shlex


def quoted(word: str) -> str:
    """One argument. What a terminal would act on is spelled as bytes, in the $'...' of bash and zsh."""
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(map(_spelled, word)) + "'"


def _spelled(char: str) -> str:
    if char.isprintable() and char not in "\\'!":
        return char
    try:
        data = os.fsencode(char)
    except UnicodeEncodeError:
        data = char.encode(errors="surrogatepass")
    return "".join(f"\\x{byte:02x}" for byte in data)
