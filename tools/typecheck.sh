#!/usr/bin/env bash
# Run mypy on the source as it is laid out once installed. Arguments are installed paths; the default is all.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
view="$root/build/typecheck"
mkdir -p "$view/modelio"
find "$view/modelio" -maxdepth 1 -xtype l -delete
ln -sfn "$root"/modelio/* "$root/converters" "$root/infer" "$view/modelio/"
cd "$view"
exec mypy --config-file "$root/pyproject.toml" --follow-imports silent "${@:-modelio}"
