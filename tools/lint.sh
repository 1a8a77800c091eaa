#!/usr/bin/env bash
# Every linter. mypy and import-linter see the source as it is laid out once installed, through links in build/view.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
view="$root/build/view"
mkdir -p "$view/modelio"
find "$view/modelio" -maxdepth 1 -xtype l -delete
ln -sfn "$root"/modelio/* "$root/converters" "$root/infer" "$view/modelio/"

cd "$root"
ruff check --quiet .
ruff format --quiet --check .
report=$(deptry --no-ansi modelio converters infer 2>&1) || { echo "$report" && exit 1; }
cd "$view"
export PYTHONPATH=$view
report=$(lint-imports --no-cache "$root/pyproject.toml") || { echo "$report" && exit 1; }
mypy --config-file "$root/pyproject.toml" --follow-imports silent modelio
