# Run as root on Debian 12 or later, or Ubuntu 24.04 or later: each target installs what it needs.
# Python 3.14 or later.
PYTHON ?= python3
BIN := .venv/bin
ISOLATED := $(BIN)/python -m integration.lab
AS_ARM64 := $(BIN)/python scripts/emulate-arm64.py

RUN_PACKAGES := python3-nftables nftables iproute2 util-linux containernetworking-plugins
LAB_PACKAGES := etcd-server conntrack iptables ipset bird2 openssl curl ca-certificates git gcc libc6-dev \
	python3-bpfcc ethtool mmdebstrap debian-archive-keyring patchelf
E2E_PACKAGES := containerd runc buildah busybox-static systemd-container docker-registry
# The release that the upgrade test starts from: 0.1.0.
OLD_RELEASE := ff061683cacbaca7682c16f10a56cfca951be76f

.PHONY: demo test lint unit integration kernels bench soak chaos metallb fuzz
.PHONY: e2e e2e-packages e2e-images e2e-tests e2e-arm64 check-install
.PHONY: venv dev lab image image-klipper image-fast-path manifests lock check-tag release-images release-files publish

demo: venv
	@$(BIN)/nodegate demo

test: lint unit integration

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	@scripts/fetch-actionlint.sh .tools/actionlint
	.tools/actionlint/bin/actionlint .github/workflows/*.yaml

unit: dev
	$(BIN)/pytest tests

integration: lab
	$(ISOLATED) $(BIN)/pytest -n 3 --dist loadscope integration $(ARGS)

e2e: lab e2e-images
	@$(MAKE) --no-print-directory --jobs 2 e2e-tests check-install
e2e-packages:
	@scripts/apt-install.sh $(E2E_PACKAGES)
e2e-images: venv e2e-packages
	@mkdir -p .tools
	scripts/e2e-images.sh .tools/images >.tools/images.log 2>&1 || { tail -n 40 .tools/images.log; exit 1; }
# The two run side by side, since the first mostly waits for pods.
e2e-tests:
	$(ISOLATED) $(BIN)/pytest --timeout 900 -x e2e $(ARGS)
check-install: dev
	nice scripts/check-install.sh >.tools/check-install.log 2>&1 || { tail -n 40 .tools/check-install.log; exit 1; }

e2e-arm64: dev
	@scripts/apt-install.sh buildah mmdebstrap debian-archive-keyring qemu-user-static
	ARCH=arm64 $(AS_ARM64) scripts/e2e-images.sh .tools/images-arm64
	IMAGE_FOLDER=.tools/images-arm64 $(AS_ARM64) $(BIN)/pytest --timeout 900 e2e/test_image_contents.py $(ARGS)

kernels: lab
	$(BIN)/python -m kernels $(ARGS)

bench: lab
	$(ISOLATED) $(BIN)/python -m bench $(ARGS)

soak: lab
	$(ISOLATED) $(BIN)/python -m integration.soak $(ARGS)

chaos: lab
	$(ISOLATED) $(BIN)/python -m integration.chaos $(ARGS)

metallb: lab
	scripts/build-metallb.sh .tools/metallb
	METALLB_BIN=.tools/metallb $(ISOLATED) $(BIN)/pytest -s --show-capture=no integration/loadbalancer/test_metallb_*move.py

fuzz: dev
	$(BIN)/pip install --quiet atheris
	for reader in cni peer nflog manifests; do $(BIN)/python -m tests.fuzz $$reader -max_total_time=600 || exit 1; done

venv: .venv/.installed
.venv/.installed: requirements/runtime.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 14) or sys.exit("nodegate needs Python 3.14 or later: name one with PYTHON=")'
	@scripts/apt-install.sh $(RUN_PACKAGES)
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements/runtime.txt
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --editable .
	@touch $@

dev: .venv/.dev-installed
	@scripts/fetch-helm.sh .tools/helm
.venv/.dev-installed: .venv/.installed requirements/dev.txt
	@scripts/apt-install.sh gcc libc6-dev
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements/dev.txt
	@touch $@

lab: dev
	@scripts/apt-install.sh $(LAB_PACKAGES) $$(scripts/headers-package.sh)
	@scripts/fetch-kubernetes.sh .tools/kubernetes
	@scripts/fetch-nft.sh bookworm .tools/nft-1.0
	@scripts/fetch-nft.sh trixie .tools/nft-1.1
	@scripts/install-agent.sh . $(PYTHON) .tools/nft-1.0 .tools/nft-1.0/venv
	@scripts/install-agent.sh . $(PYTHON) .tools/nft-1.1 .tools/nft-1.1/venv
	@scripts/export-release.sh $(OLD_RELEASE) .tools/old-release
	@scripts/install-agent.sh .tools/old-release .tools/nft-1.0/usr/bin/python3 .tools/nft-1.0 .tools/old-release/venv

image:
	scripts/build-image.sh agent nodegate $(TARBALL)
image-klipper:
	scripts/build-image.sh klipper nodegate-klipper $(TARBALL)
image-fast-path:
	scripts/build-image.sh fast-path nodegate-fast-path $(TARBALL)

manifests: dev
	$(BIN)/python scripts/generate-manifests.py

# The steps of a release, which docs/releases.md describes.
RELEASE_IMAGES = dist/images/$(or $(ARCH),$(shell dpkg --print-architecture))
check-tag:
	@scripts/release/check-tag.sh
release-images: dev
	@scripts/apt-install.sh buildah
	BUILDER=buildah scripts/build-images.sh $(RELEASE_IMAGES)
	IMAGE_FOLDER=$(RELEASE_IMAGES) $(BIN)/pytest e2e/test_image_contents.py
release-files: dev
	@scripts/fetch-kubernetes.sh .tools/kubernetes
	scripts/release/build-files.sh dist
publish:
	@scripts/apt-install.sh buildah
	@scripts/fetch-helm.sh .tools/helm
	scripts/release/publish.sh dist

LOCK := uv pip compile --quiet --no-header --no-annotate --upgrade --python-version 3.14 pyproject.toml
# The image does without setuptools: the locked python-iptables no longer needs its distutils.
lock:
	$(LOCK) -o requirements/runtime.txt
	$(LOCK) -c requirements/runtime.txt --extra legacy --no-emit-package setuptools -o requirements/image.txt
	$(LOCK) -c requirements/image.txt --all-extras -o requirements/dev.txt
