#!/usr/bin/env bash
# toolchain.sh rust|go|zig|assemblyscript|wabt|arm64 DIR: installs into DIR a compiler that can build guests, or wasm2c,
# or a rustc that can build gpuwasm for Linux and macOS on ARM64.
# Its command is in DIR/bin.
set -euo pipefail
language=$1
rm -rf "$2"
mkdir -p "$2"
cd "$2"

needs() {
  command -v "$1" >/dev/null || { echo "Please install $1, $2." >&2 && exit 1; }
}

conda_package() {
  micromamba create --yes --quiet --prefix "$PWD/$1" --channel conda-forge "${@:2}" >/dev/null
}

# Debian's wasi-libc is for preview 1, so for wasm32-wasip2 the linker's adapter translates the calls that `std` leaves to it.
install_rust() {
  rustc_for panic_abort wasm32-wasip1 wasm32-wasip2
}

install_arm64() {
  rustc_for panic_unwind,test aarch64-unknown-linux-gnu aarch64-apple-darwin
}

# rustc_for CRATES TARGET...: where rustup has not added a target, its `std` and those other crates are built from source.
rustc_for() {
  local own target crates=$1
  own=$(rustc --print sysroot)
  mkdir -p lib/rustlib
  ln -s "$own/lib/rustlib/$(rustc --print host-tuple)" lib/rustlib
  for target in "${@:2}"; do
    if [ -d "$own/lib/rustlib/$target" ]; then
      ln -s "$own/lib/rustlib/$target" lib/rustlib
    else
      needs micromamba "or run \`rustup target add $target\`"
      build_rust_std "lib/rustlib/$target/lib"
    fi
  done
  mkdir bin
  # shellcheck disable=SC2016 # These expand when the wrapper runs.
  printf '#!/bin/sh\nexec "%s/bin/rustc" --sysroot "$(dirname "$0")/.." "$@"\n' "$own" >bin/rustc
  chmod +x bin/rustc
}

build_rust_std() {
  conda_package source --no-deps "rust-src=$(rustc --version | cut -d' ' -f2)"
  mkdir -p "$1/self-contained" empty/src
  touch empty/src/lib.rs
  printf '[package]\nname = "empty"\nedition = "2024"\n[workspace]\n' >empty/Cargo.toml
  RUSTC_BOOTSTRAP=1 __CARGO_TESTS_ONLY_SRC_ROOT=$PWD/source/lib/rustlib/src/rust/library \
    RUSTFLAGS="-Cembed-bitcode=yes -Zforce-unstable-if-unmarked --remap-path-prefix=$PWD/source/lib/rustlib/src=" \
    cargo build --quiet --release --manifest-path empty/Cargo.toml --target-dir empty/target \
    --target "$target" -Zbuild-std="std,$crates"
  rm "empty/target/$target"/release/deps/libempty-*
  cp "empty/target/$target"/release/deps/*.{rlib,rmeta} "$1"
  [[ $target != wasm32-* ]] || cp /usr/lib/wasm32-wasi/{crt1-command.o,crt1-reactor.o,libc.a} "$1/self-contained"
  rm -rf source empty
}

install_go() {
  needs micromamba "which fetches Go"
  conda_package conda go-nocgo=1.26.3
  ln -s conda/bin bin
}

install_wabt() {
  needs micromamba "which fetches wasm2c"
  conda_package conda wabt=1.0.40
  ln -s conda/bin bin
}

install_zig() {
  needs pip3 "which fetches Zig"
  pip3 install --quiet --disable-pip-version-check --target python ziglang==0.17.0
  ln -s python/ziglang bin
}

install_assemblyscript() {
  needs npm "which fetches AssemblyScript"
  npm install --loglevel=error --no-audit --no-fund --prefix . assemblyscript@0.28.20 @assemblyscript/wasi-shim@0.1.0
  ln -s node_modules/.bin bin
}

"install_$language"
