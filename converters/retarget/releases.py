"""The releases of Paddle that a model can be written for."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from modelio.converters.retarget.saving import destination_format
from modelio.errors import ModelioError
from modelio.model.releases import Release


class TargetRelease(NamedTuple):
    number: Release
    format: str

    @property
    def version(self) -> str:
        return ".".join(map(str, self.number))


# What is written for one also runs in the later releases of its generation.
RELEASES = (
    TargetRelease((1, 8), "fluid"),
    TargetRelease((2, 6), "pdmodel"),
    TargetRelease((3, 0), "json"),
    TargetRelease((3, 3), "json"),
)


def release_named(version: str) -> TargetRelease:
    """The release to write for, so that Paddle `version` ("3.0", "2.6.2") runs the result."""
    if found := re.fullmatch(r"(\d{1,3})(?:\.(\d{1,3})(?:\.(?:\d+|x))?|\.x)?", str(version).strip()):
        major = int(found[1])
        own = [release for release in RELEASES if release.number[0] == major]
        if own and found[2] is None:
            return own[0]
        if earlier := [release for release in own if release.number <= (major, int(found[2]))]:
            return earlier[-1]
    raise ModelioError(f"Cannot write a model for Paddle {version!r}. Choose 1.8, 2.6, or 3.0 or later.")


def release_for(version: str, path: Path) -> TargetRelease:
    """The release that `--for-paddle` names, if `path` is of the format that it loads."""
    release = release_named(version)
    if destination_format(path) != release.format:
        due = "a folder" if release.format == "fluid" else f"a .{release.format} file"
        raise ModelioError(f"Cannot save {path} for Paddle {version}: name {due}, which is what that release loads.")
    return release
