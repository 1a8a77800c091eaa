"""The `modelio` command. Each verb is a module of this package with a click `command`, imported when it is used."""

from __future__ import annotations

import importlib
from typing import Any

import click

from modelio import __version__
from modelio.cli.shared.errors import reporting
from modelio.cli.shared.lists import expand_lists

# Verb -> its line in --help, kept here so that help and completion import no verb.
_VERBS = {
    "load": "Describe a model or checkpoint, or read one variable.",
    "save": "Save a model or checkpoint, converted or edited.",
    "split": "Cut a model into parts that chain by name.",
    "export": "Export a model to ONNX.",
    "quantize": "Make a model smaller and faster with int8, and measure the cost.",
    "run": "Run a model on arrays or images.",
    "trace": "Turn a dynamic-graph layer or a NumPy function into a model.",
    "check": "Find what would go wrong in tracing a layer.",
    "diff": "Compare two models or checkpoints.",
    "view": "Draw a model's graph as a web page.",
    "bench": "Time a model.",
    "batch": "Run a model over many inputs.",
    "exec": "Run a Paddle program, such as PaddleOCR, without Paddle.",
    "ops": "List the ops that modelio supports.",
    "doctor": "Explain whether CUDA is usable, and why.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:  # noqa: ARG002
        return list(_VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:  # noqa: ARG002
        return importlib.import_module(f"modelio.cli.{cmd_name}").command if cmd_name in _VERBS else None

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in _VERBS and not args[0].startswith("-") and not ctx.resilient_parsing:
            from modelio.errors import suggest

            ctx.fail(f"No such command {args[0]!r}.{suggest(args[0], _VERBS)}")
        name, command, rest = super().resolve_command(ctx, args)
        if command is not None and not ctx.resilient_parsing:
            rest = expand_lists(click.Context(command, ctx, name), rest)
        return name, command, rest

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:  # noqa: ARG002
        with formatter.section("Commands"):
            formatter.write_dl(list(_VERBS.items()))

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[Any]:
        from click.shell_completion import CompletionItem

        verbs = [CompletionItem(verb, help=line) for verb, line in _VERBS.items() if verb.startswith(incomplete)]
        return verbs + click.Command.shell_complete(self, ctx, incomplete)

    def invoke(self, ctx: click.Context) -> Any:
        with reporting():
            return super().invoke(ctx)


@click.group("modelio", cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="modelio")
def main() -> None:
    """Load, edit, split, trace, export and run PaddlePaddle models, without Paddle."""
