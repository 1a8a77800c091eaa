"""Builds the optional CPU kernels into the package. Everything else is in pyproject.toml."""

import runpy
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

SOURCE = Path(__file__).resolve().parent / "infer" / "kernels"
kernels = runpy.run_path(str(SOURCE / "build.py"))


class BuildKernels(build_ext):
    """The kernels are plain libraries, which need no Python headers. Without them, modelio is only slower."""

    def run(self):
        folder = SOURCE if self.inplace or self.editable_mode else Path(self.build_lib, "modelio", "infer", "kernels")
        try:
            kernels["build_all"](folder)
        except (kernels["BuildError"], OSError) as error:
            print(f"modelio's CPU kernels are left out: {error}", file=sys.stderr)

    def get_outputs(self):
        return []

    def get_output_mapping(self):
        return {}


class WheelForAnyPython(bdist_wheel):
    def get_tag(self):
        return "py3", "none", super().get_tag()[2]


setup(
    ext_modules=[Extension("modelio.infer.kernels.library", [])] if kernels["is_supported_platform"]() else [],
    cmdclass={"build_ext": BuildKernels, "bdist_wheel": WheelForAnyPython},
)
