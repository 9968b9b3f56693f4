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
          - { name: linux-x86_64, runner: ubuntu-24.04 }
          - { name: linux-aarch64, runner: ubuntu-24.04-arm }
          - { name: macos-aarch64, runner: macos-15 }
    runs-on: ${{ matrix.runner }}
    env:
      RUSTUP_TOOLCHAIN: "1.95"
      NAME: gpuwasm-${{ matrix.name }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal

      - name: Build and try the binary
        run: |
          install=(cargo install --locked --path host --root "$NAME" --no-track)
          if [ "$RUNNER_OS" = Linux ]; then
            # A binary that is linked against the runner's glibc would not start on Debian 12.
            docker run --rm --user "$(id -u):$(id -g)" --volume "$PWD:/io" --workdir /io \
              "rust:$RUSTUP_TOOLCHAIN-bookworm" "${install[@]}"
          else
            "${install[@]}"
          fi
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

      - uses: actions/upload-artifact@v6
        with:
          name: ${{ env.NAME }}
          path: dist
