#!/usr/bin/env bash
# Runs every verb of the `modelio` on the PATH, outside the checkout. It needs no extra.
set -euo pipefail
examples=$(cd "$(dirname "$0")/../examples" && pwd)
cd "$(mktemp -d)"
trap 'rm -rf "$PWD"' EXIT
cp -r "$examples/digits" .
printf 'import numpy as np\n\n\ndef centred(x):\n    return x - np.mean(x, axis=1, keepdims=True)\n' >functions.py
verb() { echo "$1" >>tried && modelio "$@" >output 2>&1 || { cat output && echo "Failed: modelio $*" && exit 1; }; }

verb load digits
verb run digits -i digits/seven.png && grep -q "top 7" output
verb save digits digits.pdmodel
verb save digits digits.safetensors
verb diff digits digits/model.json -i digits/seven.png
verb split digits --parts 2 -o parts
verb export digits -o digits.onnx
verb quantize digits --weights-only -o small
verb trace functions.py:centred -i x:N,4:float32 -o centred.json
verb check functions.py:centred -i x:N,4:float32
verb view digits -o digits.html
verb bench digits --runs 3
verb batch digits digits/seven.png -o results && test -f results/_SUCCESS
verb exec python -c "from paddle import inference; inference.Config()"
verb ops
verb doctor

untried=$(modelio --help | sed '1,/^Commands:/d' | awk '/^  [a-z]/ {print $1}' | grep -vxFf tried || true)
[ -z "$untried" ] || { echo "Add these verbs to $0: $untried" && exit 1; }
echo "Every verb runs."
