# Publishes a release when a version's tag is pushed. docs/releases.md describes it.
# Only the jobs that publish may write, and they install no Python package.
name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

concurrency: release-${{ github.ref }}

jobs:
  files:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: read
    outputs:
      repository: ${{ steps.name.outputs.repository }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Refuse a tag that differs from the version
        run: make check-tag
        env:
          TAG: ${{ github.ref_name }}
      - name: Name the image after this repository, in lower case
        id: name
        run: echo "repository=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_OUTPUT"
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - name: Build the wheel, the chart and the manifests
        run: sudo --preserve-env=REPOSITORY make release-files PYTHON="$(command -v python)"
        env:
          REPOSITORY: ${{ steps.name.outputs.repository }}
      - uses: actions/upload-artifact@v7
        with:
          name: files
          path: dist/files
          if-no-files-found: error

  images:
    needs: files
    strategy:
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04}
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 40
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - name: Build and test the images
        run: sudo make release-images PYTHON="$(command -v python)"
      - uses: actions/upload-artifact@v7
        with:
          name: images-${{ matrix.architecture }}
          path: dist/images
          if-no-files-found: error
          retention-days: 7

  registry:
    needs: [files, images]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          name: files
          path: dist/files
      - uses: actions/download-artifact@v8
        with:
          pattern: images-*
          merge-multiple: true
          path: dist/images
      - name: Push the images and the chart
        run: sudo --preserve-env=REPOSITORY,REGISTRY_USER,REGISTRY_PASSWORD make publish
        env:
          REPOSITORY: ${{ needs.files.outputs.repository }}
          REGISTRY_USER: ${{ github.actor }}
          REGISTRY_PASSWORD: ${{ github.token }}

  release:
    needs: registry
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: files
          path: files
      - name: Attach the files to a GitHub release
        run: |
          notes="Before you upgrade, read $GITHUB_SERVER_URL/$GH_REPO/blob/$GITHUB_REF_NAME/CHANGELOG.md"
          gh release create "$GITHUB_REF_NAME" --verify-tag --title "$GITHUB_REF_NAME" --notes "$notes" files/*
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
