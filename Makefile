PYTHON ?= python3
# faiss-gpu has wheels for Linux on x86-64 only.
HAS_NVIDIA_GPU := $(shell [ "$$(uname -sm)" = "Linux x86_64" ] && nvidia-smi -L 2>/dev/null | grep -m 1 "^GPU")
FAISS ?= $(if $(HAS_NVIDIA_GPU),faiss-gpu,faiss-cpu)
PIP := .venv/bin/python -m pip --disable-pip-version-check
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: run test study install install-dev check-python check-node
.NOTPARALLEL:

run: install
	.venv/bin/dvc repro

test: check-python check-node install-dev node_modules/.package-lock.json
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	npm run --silent check
	.venv/bin/pytest --numprocesses 2 --dist loadfile

study: install
	.venv/bin/python -m study $(CIFAR100)

install: .venv/installed-$(FAISS)

install-dev: install .venv/installed-dev

check-python:
	@for python in $(PYTHON) $(wildcard .venv/bin/python); do $$python -c 'import sys; \
	sys.version_info >= (3, 15) or sys.exit("Error: tgo requires Python 3.15 or later, but %s is Python %s. \
	Remove .venv if it exists, and run `make PYTHON=python3.15`." % (sys.executable, sys.version.split()[0]))' \
	|| exit 1; done

check-node:
	@case "$$(node --version 2>/dev/null)" in v2[6-9].* | v[3-9][0-9].*) ;; *) \
	echo "Error: the tests require Node.js 26 or later, but found $$(node --version 2>/dev/null || echo none)." >&2; \
	exit 1;; esac

.venv/pyvenv.cfg: | check-python
	$(PYTHON) -m venv .venv

# faiss-cpu and faiss-gpu overwrite each other's files, and pip installs faiss-cpu with tgo.
define install_package
	$(if $(wildcard .venv/lib/*/site-packages/faiss_gpu-*),$(PIP) uninstall --yes faiss-gpu)
	$(PIP) install --constraint constraints.txt --editable "$(1)"
	$(if $(filter faiss-gpu,$(FAISS)),$(PIP) uninstall --yes faiss-cpu)
	$(if $(filter faiss-gpu,$(FAISS)),$(PIP) install --constraint constraints.txt faiss-gpu)
endef

.venv/installed-$(FAISS): pyproject.toml constraints.txt | check-python .venv/pyvenv.cfg
	@rm -f .venv/installed-faiss-*
	$(call install_package,.)
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | .venv/installed-$(FAISS)
	@mv .venv/installed-$(FAISS) .venv/installing
	$(call install_package,.[dev])
	@mv .venv/installing .venv/installed-$(FAISS)
	@touch $@

node_modules/.package-lock.json: package-lock.json
	npm ci --silent
