"""Options that the verbs share."""

from __future__ import annotations

from pathlib import Path

import click

# No existence check: a model may be given by its prefix, and a missing file is a failure, not wrong usage.
PATH = click.Path(path_type=Path, readable=False)

force_option = click.option("--force", "-f", is_flag=True, help="Replace files that exist.")
params_option = click.option("--params", type=PATH, help="The weights file, if it is not beside the program.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class ListsCommand(click.Command):
    """Reads `--at a b` as `--at a --at b`, for each option whose metavar ends in "..."."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        lists = {name for param in self.params if (param.metavar or "").endswith("...") for name in param.opts}
        last_argument = [param.name for param in self.params if isinstance(param, click.Argument)][-1]
        expanded: list[str] = []
        option, added = None, []
        for arg in args:
            if arg.startswith("-"):
                option = arg.partition("=")[0]
            elif option in lists and expanded[-1] != option:
                added.append(len(expanded))
                expanded.append(option)
            expanded.append(arg)
        while added and not isinstance(self.make_parser(ctx).parse_args(expanded[:])[0].get(last_argument or ""), str):
            del expanded[added.pop()]  # an argument came after a list
        return super().parse_args(ctx, expanded)
