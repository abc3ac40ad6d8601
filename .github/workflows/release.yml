# Builds the addon on each platform, loads it there, and publishes the packages when a version is tagged.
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
        # The older Ubuntu sets the oldest glibc that the binaries load with.
        runner: [ubuntu-22.04, ubuntu-22.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - run: rustup update stable
      - run: npm run build
      - name: Load the addon, and run the demonstration with it
        run: npm start -- "Make the failing test pass."
      - uses: actions/upload-artifact@v4
        with:
          name: addon-${{ matrix.runner }}
          path: |
            loop-sdk.*.node
            dist
          if-no-files-found: error

  publish:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - uses: actions/download-artifact@v4
        with:
          path: artifacts
      - run: node scripts/stage-release.mjs "$GITHUB_REF_NAME" artifacts
      - name: Publish the platform packages, and then the package that depends on them
        env:
          NPM_TOKEN: ${{ secrets.NPM_TOKEN }}
        run: |
          registry="$(npm config get registry)"
          npm config set "${registry#https:}:_authToken" "$NPM_TOKEN"
          for package in npm/*/ .; do (cd "$package" && npm publish --access public); done
