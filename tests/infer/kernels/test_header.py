"""c/ort_api.h against ONNX Runtime's own header, whose folder ORT_INCLUDE names (conda-forge's onnxruntime-cpp)."""

import os
import subprocess

import pytest

from modelio.infer.kernels import build

# Our declarations are expanded a second time, with ONNX Runtime's types, and compared with its own.
CHECKS = """
#include "onnxruntime_c_api.h"
#include "ort_api.h"
#define SAME_TYPE(member, result, parameters) __builtin_types_compatible_p(__typeof__(member), result(*) parameters)
#define ENTRY(place, result, name, parameters) \\
    _Static_assert(offsetof(OrtApi, name) == place * sizeof(void *), "the place of " #name); \\
    _Static_assert(SAME_TYPE(((OrtApi *)0)->name, result, parameters), "the type of " #name);
#define MEMBER(result, name, parameters) \\
    _Static_assert(offsetof(OrtCustomOp, name) == offsetof(CustomOp, name), "the place of " #name); \\
    _Static_assert(SAME_TYPE(((OrtCustomOp *)0)->name, result, parameters), "the type of " #name);
#define CONSTANT(ours, theirs, value) _Static_assert((int)ours == (int)theirs, #theirs);
API_ENTRIES(ENTRY)
CUSTOM_OP_MEMBERS(MEMBER)
API_CONSTANTS(CONSTANT)
_Static_assert(offsetof(OrtApiBase, GetApi) == offsetof(ApiBase, GetApi), "GetApi");
_Static_assert(API_VERSION <= ORT_API_VERSION, "the version");
"""


@pytest.mark.skipif("ORT_INCLUDE" not in os.environ, reason="needs ONNX Runtime's header in ORT_INCLUDE")
def test_our_declarations_are_those_of_onnx_runtime():
    folders = [f"-I{os.environ['ORT_INCLUDE']}", f"-I{build.HERE / 'c'}"]
    command = [*build.compiler(), "-std=gnu11", "-fsyntax-only", *folders, "-xc", "-"]
    result = subprocess.run(command, input=CHECKS, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
