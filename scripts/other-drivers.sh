#!/usr/bin/env bash
# other-drivers.sh DIR: installs into DIR what the tests of other drivers need, unless it is there.
set -euo pipefail
dir=$1
command -v micromamba >/dev/null || { echo "Please install micromamba, for PoCL 7 and Intel's runtime." >&2 && exit 1; }
[ -d "$dir/pocl7" ] || micromamba create --yes --quiet --prefix "$dir/pocl7" --channel conda-forge 'pocl-cpu=7.*'
[ -d "$dir/intel" ] || micromamba create --yes --quiet --prefix "$dir/intel" --channel conda-forge intel-opencl-rt
