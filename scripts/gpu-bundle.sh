#!/usr/bin/env bash
# gpu-bundle.sh DIR: gathers all that gpu-report.sh needs, for a machine with no network or cargo.
# Files keep the places that they have in the repository. `make gpu-bundle` builds them first.
# The guests' kernels are built for sm_90 with NVRTC 13.0, or with 12.9 if NVRTC=12.
set -euo pipefail
bundle=$1
rm -rf "$bundle"
mkdir -p "$bundle"/{lib,tests,target/release,target/samples,target/corpus}

suite=$(cargo test --workspace --locked --test suite --no-run 2>&1 | sed -n 's/.*Executable.*(\(.*\))$/\1/p')
strip -o "$bundle/target/release/gpuwasm" target/release/gpuwasm
strip -o "$bundle/bench" target/release/gpuwasm-bench
strip -o "$bundle/suite" "$suite"

cp -r wasm-samples "$bundle"
cp -r tests/cases tests/corpus tests/guests "$bundle/tests"
cp target/samples/*.wasm "$bundle/target/samples"
for program in zlib bzip2 bzip2-simd lua sqlite; do
  mkdir "$bundle/target/corpus/$program"
  cp "target/corpus/$program"/{*.wasm,stdin,case.json} "$bundle/target/corpus/$program"
done
cp -L "$(cc -print-file-name=libOpenCL.so.1)" "$bundle/lib"
cp scripts/{gpu-report,run-suite}.sh "$bundle"

libraries=$PWD/target/emulator
[ "${NVRTC:-13}" = 12 ] || libraries=$PWD/target/nvrtc-13/nvidia/cu13/lib:$libraries
(
  cd "$bundle"
  read -ra guests < <(./gpu-report.sh --guests)
  LD_LIBRARY_PATH=$libraries SASS_DRIVER=13000 GPUWASM_DEVICE=cuda ./bench --prepare "${guests[@]}"
  tar --create --gzip --remove-files --file built.tar.gz bench suite target/bench-cache
)

size=$(du -sm "$bundle" | cut -f1)
echo "$bundle: $size MiB. On the GPU's machine, run its gpu-report.sh."
[ "$size" -lt 50 ]
