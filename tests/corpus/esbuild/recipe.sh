# shellcheck shell=bash
# esbuild, 20 MB of Go, as its author built it: TypeScript to minified JavaScript.

module() {
  needs npm
  tar xzOf "$(npm pack --loglevel=error @esbuild/wasi-preview1@0.27.2)" package/esbuild.wasm >module.wasm
}

test_input() {
  for number in {1..100}; do sed "s/NUMBER/$number/g" "$RECIPE/class.ts"; done
}
