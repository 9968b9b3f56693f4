# Builds the wheels and the binaries as artifacts of the run. It publishes nothing.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: linux-x86_64, runner: ubuntu-22.04 }
          - { name: linux-aarch64, runner: ubuntu-22.04-arm }
          - { name: macos-aarch64, runner: macos-15 }
    runs-on: ${{ matrix.runner }}
    env:
      RUSTUP_TOOLCHAIN: "1.95"
      NAME: gpuwasm-${{ matrix.name }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal

      - name: Build and try the binary
        run: |
          cargo install --locked --path host --root "$NAME" --no-track
          "$NAME/bin/gpuwasm" run wasm-samples/hello.wat --lanes 4 --device sim
          "$NAME/bin/gpuwasm" man "$NAME/share/man/man1"
          mkdir "$NAME/completions" dist
          for shell in bash fish zsh; do
            "$NAME/bin/gpuwasm" completions "$shell" >"$NAME/completions/gpuwasm.$shell"
          done
          cp README.md LICENSE-APACHE LICENSE-MIT "$NAME"
          tar -czf "dist/$NAME.tar.gz" "$NAME"
          rm -rf target

      - name: Build the wheel
        uses: PyO3/maturin-action@v1
        with:
          args: --release --out dist
          manylinux: "2_28"
          rust-toolchain: "1.95"

      - name: Try the wheel
        run: |
          pip install dist/*.whl
          gpuwasm run wasm-samples/hello.wat --lanes 4 --device sim

      - uses: actions/upload-artifact@v4
        with:
          name: ${{ env.NAME }}
          path: dist
