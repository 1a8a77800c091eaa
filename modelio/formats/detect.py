"""What a file is, by its content."""

from __future__ import annotations

import codecs
import enum
import re
from pathlib import Path

from modelio.errors import FormatError


class Kind(enum.Enum):
    """Each value completes the sentence "FILE is ..."."""

    PIR = "a Paddle 3.x program"
    DESC = "a Paddle 1.x or 2.x program"
    TENSORS = "a weights file"
    PICKLE = "a checkpoint (a pickle, such as .pdparams)"
    SAFETENSORS = "a safetensors checkpoint"
    ZIP = "a zip archive"
    ARCHIVE = "a tar or gzip archive"
    LITE = "a Paddle Lite model (.nb)"
    ONNX = "an ONNX model"
    JSON = "JSON, but not a Paddle program"
    LFS = "a Git LFS pointer"
    HTML = "an HTML page"
    EMPTY = "empty"
    UNKNOWN = "of no format that modelio knows"


PROGRAMS = (Kind.PIR, Kind.DESC)

_ADVICE = {
    Kind.LFS: " Fetch the real file with `git lfs pull`.",
    Kind.HTML: " A download saved a web page in its place: download the raw file again.",
    Kind.EMPTY: " Download or save it again.",
    Kind.ARCHIVE: " Unpack it first.",
    Kind.ZIP: " If it holds a model, unpack it first.",
    Kind.LITE: " Only Paddle Lite runs that. Use the inference model from which its `opt` tool made it.",
}


def sniff(path: Path) -> Kind:
    if not path.is_file():  # reading a pipe or a device could block for ever
        problem = "is a folder" if path.is_dir() else "is not a regular file" if path.exists() else "does not exist"
        raise FormatError(f"{path} {problem}.")
    with open(path, "rb") as file:
        head = file.read(4096)
    if not head:
        return Kind.EMPTY
    if head[8:9] == b"{" and 2 <= int.from_bytes(head[:8], "little") < 2**32:
        return Kind.SAFETENSORS
    if not head[:4].strip(b"\0"):
        return Kind.TENSORS
    # A format number, the version of `opt` in 16 bytes, and the size of the program in 8.
    if re.match(rb"[\0-\x02]\0[\w.-]{4}.{16}\0{4}", head, re.DOTALL):
        return Kind.LITE
    # A ProgramDesc starts with a newline's byte, so it must be told from text first: by its root block's header.
    if re.match(rb"\n[\x80-\xff]{0,4}[\x00-\x7f]\x08\x00\x10", head):
        return Kind.DESC
    is_utf16 = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = head.decode("utf-16" if is_utf16 else "utf-8-sig", "replace").lstrip()
    if text.startswith("{"):
        is_program = re.search(r'"base_code"|"regions"', text) or '{"base_code"'.startswith(text)
        return Kind.PIR if is_program else Kind.JSON
    if text.startswith("version https://git-lfs"):
        return Kind.LFS
    if re.match(r"<[!?a-zA-Z]", text):
        return Kind.HTML
    if head[257:262] == b"ustar" or head.startswith(b"\x1f\x8b"):
        return Kind.ARCHIVE
    if head.startswith(b"PK"):
        return Kind.ZIP
    if head[0] == 0x0A and len(head) < 9:
        return Kind.DESC
    return {0x80: Kind.PICKLE, 0x08: Kind.ONNX}.get(head[0], Kind.UNKNOWN)


def wrong_kind(path: Path, kind: Kind, wanted: str, advice: str = "") -> FormatError:
    """The error for a file that is not what it was given as."""
    return FormatError(f"{path} is not {wanted}: it is {kind.value}.{advice or _ADVICE.get(kind, '')}")
