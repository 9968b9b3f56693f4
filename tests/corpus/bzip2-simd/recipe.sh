# shellcheck shell=bash
# bzip2, with the loops that clang can vectorise as v128 code.

export SIMD=1
# shellcheck source=/dev/null
. "$CORPUS/bzip2/recipe.sh"
