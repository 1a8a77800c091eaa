"""Models on the Hugging Face Hub: `hf://owner/name[@revision][/path]`."""

from __future__ import annotations

import glob
import os
import re
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from modelio.errors import FormatError, ModelioError
from modelio.extras import needed

_ADDRESS = re.compile(
    r"hf:/+(?P<repo>[\w.-]+/[\w.-]+)(?:@(?P<revision>refs/pr/\d+|[^/]+))?(?:/(?P<inner>.*))?", re.IGNORECASE
)
_OTHER_FRAMEWORKS = [f"*.{suffix}" for suffix in "onnx onnx.data pt pth gguf h5 msgpack tflite".split()]


def is_address(text: str) -> bool:
    """One slash will do, since `Path("hf://a/b")` keeps only one."""
    return text[:4].lower() in ("hf:/", "hf:\\")


def download(text: str) -> Path:
    """Return where the address's file or folder lies in huggingface_hub's cache, fetching it if need be."""
    address = "hf://" + text[3:].replace("\\", "/").lstrip("/")
    match = _ADDRESS.fullmatch(address)
    inner = PurePosixPath((match["inner"] or "").strip("/") if match else "")
    revision = unquote(match["revision"] or "main") if match else ""
    if match is None or ".." in (*inner.parts, *revision.split("/")) or revision.startswith("/"):
        raise ModelioError(f"{address} is not a Hugging Face address. Write hf://owner/name[@revision][/folder].")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    client = needed("huggingface_hub", "hub", address)
    try:
        root = client.snapshot_download(
            match["repo"], revision=revision, allow_patterns=_patterns(inner), ignore_patterns=_OTHER_FRAMEWORKS
        )
    except Exception as error:  # its errors come from several HTTP libraries, with no shared base class
        raise FormatError(f"Cannot fetch {address}: {_cause(error)}") from None
    path = Path(root, inner)
    if not path.exists() and not any(path.parent.glob(f"{glob.escape(path.name)}.*")):
        raise FormatError(f"{address} does not exist: {match['repo']} has nothing at {str(inner)!r}.")
    return path


def _patterns(inner: PurePosixPath) -> list[str] | None:
    """A folder's files, or a file or prefix with those that belong to it."""
    if not inner.parts:
        return None
    path, beside = glob.escape(str(inner)), glob.escape(f"{inner.parent}/" if inner.parent.parts else "")
    if inner.name == "__model__":
        return [f"{beside}*"]
    prefix = re.sub(r"\.(json|pdmodel|pdiparams)$", "", path)
    companions = [f"{beside}{name}" for name in ("*.yml", "*.yaml", "*.txt", "__params__")]
    return [path, f"{path}/*", f"{prefix}.*", *companions]


def _cause(error: Exception) -> str:
    causes = {
        "GatedRepoError": "the repository is gated. Ask for access on its page, then set HF_TOKEN.",
        "RepositoryNotFoundError": "there is no such repository, or it is private and HF_TOKEN gives no access.",
        "RevisionNotFoundError": "the repository has no such revision.",
        "LocalEntryNotFoundError": "it is not cached, and the Hub is out of reach. Check HF_ENDPOINT.",
    }
    return causes.get(type(error).__name__) or " ".join(str(error).split())[:300]
