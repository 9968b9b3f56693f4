# shellcheck shell=bash
# pulldown-cmark, in Rust: Markdown to HTML. The Makefile puts a rustc that can build it on PATH.

module() {
  CARGO_PROFILE_RELEASE_PANIC=abort CARGO_PROFILE_RELEASE_STRIP=debuginfo RUSTC=$(command -v rustc) \
    RUSTFLAGS=${SIMD:+-Ctarget-feature=+simd128} cargo install --quiet --locked --root . --target wasm32-wasip1 pulldown-cmark@0.13.0
  mv bin/pulldown-cmark.wasm module.wasm
}

# markdown SEED BYTES
markdown() { text "$@" | sed -E -f "$RECIPE/markdown.sed"; }

test_input() { markdown 1 65536; }
bench_input() { markdown "$1" 524288; }
