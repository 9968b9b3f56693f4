# shellcheck shell=bash
# bzip2's own command, compressing.

module() {
  crates
  compile 65536 '-Dfchmod(f,m)=0' '-Dfchown(f,u,g)=0' \
    vendor/bzip2-sys/bzip2-1.0.8/{blocksort,huffman,crctable,randtable,compress,decompress,bzlib,bzip2}.c
}

test_input() { text 1 262144; }
bench_input() { text "$1" 131072; }
