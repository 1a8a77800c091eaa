#!/usr/bin/env bash
# The GPU tests, the conformance suites and the benchmark on CUDA. Needs `pip install ".[cuda,test,bench]"` and ../shared.
set -uo pipefail
cd "$(dirname "$0")/.."
modelio doctor
python -c 'import modelio; modelio.Predictor("examples/digits", "cuda")' || exit 1
status=0
python -m pytest tests/infer/ort/test_gpu.py || status=1
python .ci/suites.py run core zoo ops reports --device cuda || status=1
python benchmarks/compare.py --device cuda --threads 1 || status=1
exit $status
