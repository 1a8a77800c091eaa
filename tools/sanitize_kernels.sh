#!/bin/sh
# Runs the tests of the CPU kernels under AddressSanitizer and UBSan. It needs GCC; arguments go to pytest.
# Python is not built with the sanitisers, so their library is loaded first, and C++'s for ONNX Runtime's exceptions.
set -e
cd "$(dirname "$0")/.."
export CC=gcc ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1
LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so.6)" \
    exec python -m pytest --capture=sys tests/infer/kernels "$@"
