"""`modelio doctor`"""

from __future__ import annotations

import os
import platform

import click

from modelio import __version__
from modelio.cli.shared.output import echo_table


@click.command("doctor")
def command() -> None:
    """Say what is installed, and why CUDA is or is not usable."""
    from modelio.infer.kernels import library
    from modelio.infer.ort import cuda
    from modelio.infer.plan import cache

    builds = ", ".join(f"{name} {version}" for name, version in cuda.installed_builds().items())
    echo_table([
        ("modelio", __version__),
        ("Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}, {os.cpu_count()} cores"),
        ("ONNX Runtime", builds or "not installed by pip"),
        ("CPU kernels", library.description()),
        ("Cache", cache.folder() or "off"),
    ])  # fmt: skip
    runtime, problem = cuda.onnxruntime(), cuda.problem()
    click.echo()
    if problem is None:
        version = getattr(runtime, "cuda_version", "")
        click.echo(f"CUDA {version} is usable: a kernel of ONNX Runtime and a convolution of cuDNN ran on GPU 0.")
        click.echo("`modelio check MODEL --device cuda` compares a model's results there with the CPU's.")
    else:
        click.echo("CUDA is not usable, so device 'auto' runs on the CPU.")
    for finding in dict.fromkeys(filter(None, (problem, cuda.build_problem(), cuda.clash()))):
        click.echo(f"  - {finding}")
