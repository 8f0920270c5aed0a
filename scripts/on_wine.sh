#!/usr/bin/env bash
# Run tests with a Windows Python under Wine: by default, those of reading and writing files.
#
#     scripts/on_wine.sh FOLDER [PYTEST_ARGUMENT...]
#
# Needs wine, micromamba and uv. The first run installs Python and its packages in FOLDER.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "$1"
folder=$(cd "$1" && pwd)
shift
[ $# -gt 0 ] || set -- tests/models tests/schemas/test_checkpoints.py tests/schemas/test_files.py \
    tests/session/kernels/test_checkpoints.py

packages=$folder/python/Lib/site-packages
if [ ! -e "$folder/ready" ]; then
    micromamba create -q -y -p "$folder/python" --platform win-64 -c conda-forge python=3.11
    uv pip install -q --python-platform x86_64-pc-windows-msvc --python-version 3.11 \
        --only-binary :all: --target "$packages" -r "$root/pyproject.toml" \
        pytest pytest-timeout hypothesis google-re2
    touch "$folder/ready"
fi
ln -sfn "$root" "$packages/opweave"

cd "$root"
export WINEPREFIX="$folder/wine" WINEDEBUG=-all
# numpy calls functions that Wine's C runtime lacks, so take the one that came with Python.
export WINEDLLOVERRIDES=ucrtbase=n,b
unset PYTHONPATH
trap 'wineserver --kill || true' EXIT  # Only that of this prefix.
trap exit INT TERM
# Python under Wine cannot start with a file as its output, so pipe that.
wine "$folder/python/python.exe" -P -m pytest -q -p no:cacheprovider "$@" </dev/null 2>&1 | cat
