# Builds the command for Linux, macOS and Windows. A tag such as v0.1.0 also drafts a release with the archives.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          # The oldest system on offer, so that the binary runs on the most.
          - { os: ubuntu-22.04, name: linux-x86_64, features: cuda }
          - { os: macos-14, name: macos-arm64, features: "" }
          - { os: windows-2022, name: windows-x86_64, features: "cuda,static-dxc" }
    runs-on: ${{ matrix.os }}
    env:
      NAME: sconce-${{ matrix.name }}
      # A new Windows has no C runtime of Visual Studio's.
      CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUSTFLAGS: -C target-feature=+crt-static
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install stable --profile minimal && rustup default stable
      - run: cargo build --locked --release -p sconce-cli --features "${{ matrix.features }}"
        # DXC's build script calls `tar`, and the one in Git's bash takes a drive's letter for a host.
        shell: pwsh
      - run: target/release/sconce doctor --device cpu
      - name: Pack
        run: |
          mkdir -p "$NAME/completions"
          cp README.md LICENSE-* "$NAME"
          cp target/release/sconce${{ runner.os == 'Windows' && '.exe' || '' }} "$NAME"
          target/release/sconce man "$NAME/man1"
          for shell in bash zsh fish powershell; do
            target/release/sconce completions "$shell" >"$NAME/completions/sconce.$shell"
          done
          tar czf "$NAME.tar.gz" "$NAME"
      - name: Run on DX12's software adapter, with the compiler in the program
        if: runner.os == 'Windows'
        env: { WGPU_BACKEND: dx12, WGPU_DX12_COMPILER: staticdxc }
        run: |
          "$NAME/sconce" run -m tests/fixtures/models/yarn/model.gguf --tokens 1,2 -n 2 --device gpu --json |
            jq --exit-status '.device | startswith("gpu")'
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ env.NAME }}
          path: ${{ env.NAME }}.tar.gz

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-22.04
    permissions:
      contents: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum sconce-*.tar.gz >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --generate-notes sconce-*.tar.gz SHA256SUMS
