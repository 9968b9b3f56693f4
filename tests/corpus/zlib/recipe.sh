# shellcheck shell=bash
# zlib: a round trip through deflate and inflate.

module() {
  local source=vendor/libz-sys/src/zlib
  crates
  compile 65536 -I$source "$RECIPE/main.c" \
    $source/{adler32,compress,crc32,deflate,inffast,inflate,inftrees,trees,uncompr,zutil}.c
}

test_input() { text 1 262144; }
bench_input() { text "$1" 327680; }
