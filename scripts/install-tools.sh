#!/bin/sh
# install-tools.sh [driver] [compiler] [cxx] [checker] [sandbox] [arm64] [python]: installs those that are missing, or says what to install.
#   driver    an OpenCL loader and PoCL, which runs kernels on the CPU
#   compiler  clang, lld and wasi-libc, for the samples in C
#   cxx       libc++ for wasm32, for a guest in C++
#   checker   Oclgrind, which checks kernels against the rules of OpenCL
#   sandbox   bubblewrap, which gives Rusticl a /usr of its own
#   arm64     gcc for Linux on ARM64, and qemu-user
#   python    Python 3.11 or later with venv, for the Python package's tests
# shellcheck disable=SC2317 # Each has_TOOL is called by its name.
set -eu

has_driver() {
  [ -n "${OCL_ICD_VENDORS:-}" ] || [ "$(uname)" = Darwin ] || ls /etc/OpenCL/vendors/*.icd >/dev/null 2>&1
}

has_compiler() {
  # shellcheck disable=SC2086 # WASI_CC is a command with its options.
  printf '#include <stdio.h>\nint main(void) { return puts(""); }\n' |
    ${WASI_CC:-clang --target=wasm32-wasi} -x c - -o /dev/null >/dev/null 2>&1
}

has_cxx() {
  echo '#include <string>' | clang++ --target=wasm32-wasi -x c++ -fsyntax-only - >/dev/null 2>&1
}

has_checker() {
  command -v oclgrind >/dev/null
}

has_sandbox() {
  command -v bwrap >/dev/null
}

has_arm64() {
  command -v aarch64-linux-gnu-gcc >/dev/null && command -v qemu-aarch64 >/dev/null
}

has_python() {
  python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
}

packages=
advice=
for tool in "$@"; do
  "has_$tool" && continue
  case $tool in
  driver)
    packages="$packages pocl-opencl-icd ocl-icd-libopencl1"
    advice="$advice
  - an OpenCL driver: your GPU's, or PoCL (often the packages pocl and ocl-icd)"
    ;;
  compiler)
    packages="$packages clang lld wasi-libc libclang-rt-dev-wasm32"
    advice="$advice
  - clang, lld and wasi-libc; or the WASI SDK, with WASI_CC set to its clang"
    ;;
  cxx)
    packages="$packages libc++-dev-wasm32"
    advice="$advice
  - libc++ and libc++abi for wasm32-wasi"
    ;;
  checker)
    packages="$packages oclgrind"
    advice="$advice
  - Oclgrind"
    ;;
  sandbox)
    packages="$packages bubblewrap"
    advice="$advice
  - bubblewrap"
    ;;
  arm64)
    packages="$packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user"
    advice="$advice
  - aarch64-linux-gnu-gcc with its C library, and qemu-user"
    ;;
  python)
    packages="$packages python3 python3-venv"
    advice="$advice
  - Python 3.11 or later, with venv"
    ;;
  esac
done
[ -n "$packages" ] || exit 0

# An old release's packages may not do.
has_all() {
  for tool in "$@"; do "has_$tool" || return; done
}

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# shellcheck disable=SC2086 # The list is split on purpose.
if command -v apt-get >/dev/null && echo "Installing$packages" >&2 && as_root apt-get update -qq &&
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $packages >/dev/null &&
  has_all "$@"; then
  exit 0
fi
echo "Please install:$advice" >&2
exit 1
