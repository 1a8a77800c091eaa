"""The tables' file form: a line per op, so that a reader parses only the ops that it meets."""

import json


def write_table(path, table):
    lines = [json.dumps([name, table[name]], separators=(",", ":")) + "\n" for name in sorted(table)]
    path.write_text("".join(lines), encoding="utf-8")
