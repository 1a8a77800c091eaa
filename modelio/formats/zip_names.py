"""Names from a model as the names of zip members."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import PureWindowsPath
from urllib.parse import quote


def member_names(names: Collection[str]) -> dict[str, str]:
    """A different one for each name. Where unpacking could leave its folder or alter it, it is percent-encoded."""
    members = {name: name for name in names if _is_plain(name)}
    taken = set(members)
    for name in names:
        if name not in members:
            member = quote(name, safe="", errors="surrogatepass")
            while member in taken:
                member += "_"
            members[name] = member
            taken.add(member)
    return members


def _is_plain(name: str) -> bool:
    path = PureWindowsPath(f"{name}.npy")  # knows drives, and both kinds of slash
    return name.isprintable() and "\\" not in name and not path.anchor and ".." not in path.parts
