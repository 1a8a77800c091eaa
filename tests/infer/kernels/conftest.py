"""Builds the kernels into build/, since a checkout has none, and puts each variant in use in turn."""

import os
from pathlib import Path

import pytest
from filelock import FileLock

from modelio.infer.kernels import build, library
from modelio.infer.ort.session import Session

FOLDER = Path(__file__).resolve().parents[3] / "build" / "kernels"
IS_SANITIZED = "libasan" in os.environ.get("LD_PRELOAD", "")  # see tools/sanitize_kernels.sh
SANITIZERS = ("-O1", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
AVX512, AVX2 = build.VARIANTS
EMULATED = build.Variant("emulated", 16, ("-DEMULATE_16_LANES", "-O1", "-Wno-psabi"))


def processor_has(*features):
    return set(features) <= set(Path("/proc/cpuinfo").read_text().split())


def built(variant):
    if not build.is_supported_platform() or not processor_has("avx2", "fma"):
        pytest.skip("the kernels need Linux and AVX2")
    if variant is AVX512 and not processor_has("avx512f"):
        variant = EMULATED
    if IS_SANITIZED:
        variant = variant._replace(name=f"{variant.name}_sanitized", flags=variant.flags + SANITIZERS)
    if found := library.load(variant, build.HERE):
        return found
    if build.compiler() is None:
        pytest.skip("needs a C compiler")
    # The lock is so that test processes do not all compile.
    with FileLock(FOLDER / f"{variant.name}.lock"), pytest.MonkeyPatch.context() as patch:
        patch.delenv("LD_PRELOAD", raising=False)  # the sanitiser would slow the compiler down
        build.build(variant, FOLDER)
    found = library.load(variant, FOLDER)
    assert found, f"{variant.name} was built, but does not load"
    return found


@pytest.fixture(scope="session", params=[AVX2, AVX512], ids=["8 lanes", "16 lanes"])
def variant(request):
    """With 16 lanes: the AVX-512 build where the processor has that, else the same source on pairs of AVX2 vectors."""
    return built(request.param)


@pytest.fixture
def kernels(variant, monkeypatch):
    monkeypatch.delenv("MODELIO_KERNELS", raising=False)
    monkeypatch.setattr(library, "installed", lambda: variant)
    if IS_SANITIZED:
        usual = Session._options

        def without_arena(*arguments, **keywords):
            """Each tensor and workspace is then an allocation of its own, whose ends are watched."""
            options = usual(*arguments, **keywords)
            options.enable_cpu_mem_arena = options.enable_mem_pattern = False
            return options

        monkeypatch.setattr(Session, "_options", without_arena)
    return variant
