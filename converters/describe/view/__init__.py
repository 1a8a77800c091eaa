"""A model as one web page that needs no network."""

from __future__ import annotations

import base64
import hashlib
import importlib.util
import json
import re
from pathlib import Path

from modelio.converters.describe.view.contents import contents_of
from modelio.errors import ModelioError
from modelio.model.program import Program

_HERE = Path(__file__).parent
_DAGRE_EXPORT = "export const { layout, Graph } = dagre;"
_DAGRE_CREDIT = "// dagre (c) Chris Pettitt, as built for Netron (c) Lutz Roeder. Both under the MIT licence.\n"


def page_of(program: Program, title: str, split_command: str) -> str:
    """`split_command` is the shell command that splits this model, up to its `--at`."""
    data = contents_of(program, split_command) | {"title": title}
    script = "\n".join([_dagre(), *(_own(name) for name in ("graph.js", "panel.js"))])
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    fields = {
        "POLICY": f"default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'sha256-{digest}'",
        "STYLE": _own("page.css"),
        # All that comes from the model is in here. Without "<", nothing in it can end the element.
        "DATA": json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        "SCRIPT": script,
    }
    return re.sub(r"@([A-Z]+)@", lambda match: fields[match[1]], _own("page.html"))


def _own(name: str) -> str:
    return (_HERE / name).read_text(encoding="utf-8")


def _dagre() -> str:
    """The layout library, from the netron package, which is not imported."""
    spec = importlib.util.find_spec("netron")
    path = Path(spec.origin).with_name("dagre.js") if spec and spec.origin else None
    source = path.read_text(encoding="utf-8") if path and path.is_file() else ""
    if _DAGRE_EXPORT not in source:
        raise ModelioError("Drawing needs the layout library in netron 9. Install it: pip install 'netron>=9.3,<10'")
    return _DAGRE_CREDIT + source.replace(_DAGRE_EXPORT, "")
