# The first Python that is new enough; or name one: make demo PYTHON=/path/to/python
PYTHON ?= $(shell for p in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$p && break; done)
INSTALL = .venv/bin/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
export PATH := $(PATH):$(CURDIR)/.tools/redis/bin:$(CURDIR)/.tools/debian/bin
CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda)
# $(call need,PROGRAM,DEBIAN PACKAGES) stops the build unless PROGRAM is on PATH.
need = @command -v $(1) >/dev/null || { \
	echo "make $@ needs $(1). On Debian: apt-get install --no-install-recommends $(2)" >&2; exit 1; }

.PHONY: demo test test-fast test-slow compiled lint redis

# make demo FOLDER=~/notes works on your own files.
demo: .venv/.installed redis
	@exec .venv/bin/python -m app demo $(if $(FOLDER),--folder "$$FOLDER")

PYTEST = .venv/bin/pytest -n 3 --dist loadfile --no-loadscope-reorder
FAST = tests/twins/test_outcomes.py tests/views tests/ledger tests/unit $(addprefix --ignore tests/, \
	ledger/test_machine.py ledger/test_cost.py ledger/test_backfill.py views/test_truth.py views/test_bounds.py)

test: compiled
	$(PYTEST)

test-fast: compiled
	$(PYTEST) $(FAST)

test-slow: compiled
	$(PYTEST) -m slow

# Hundreds of processes start, and under PYTHONDONTWRITEBYTECODE each would compile the library.
compiled: .venv/.installed-dev redis
	@.venv/bin/python -m compileall -q routing app tests

lint: .venv/.installed-dev
	$(call need,luacheck,lua-check)
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	luacheck --quiet --no-color routing
	.venv/bin/lint-imports --no-logo

redis: .venv/.installed
	@.venv/bin/python -m app.get_redis .tools/redis

.venv/bin/pip:
	$(if $(PYTHON),,$(error No Python 3.11 or newer is on PATH. Name one: make PYTHON=/path/to/python))
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | .venv/bin/pip
	$(INSTALL) -e .
	@touch $@

.venv/.installed-dev: .venv/.installed
	$(INSTALL) -e '.[test,lint]'
	@touch $@

.PHONY: chaos test-celery test-scale test-servers test-manifests test-slurm test-torch test-gpu test-types test-oldest

chaos: compiled
	.venv/bin/pytest -m chaos -s

# make test-celery ARGS="-k revoke" passes arguments on to pytest.
test-celery: compiled
	@exec .venv/bin/python -m tests.celery_suite $(ARGS)

# The default tests, on the oldest versions that pyproject.toml allows.
OLDEST = celery==5.6.0 kombu==5.6.0 redis==6.4.0 msgspec==0.21.0
test-oldest: .venv-oldest/.installed compiled
	$(subst .venv/,.venv-oldest/,$(PYTEST))

.venv-oldest/.installed: pyproject.toml constraints.txt | .venv/bin/pip
	.venv/bin/python -m venv .venv-oldest
	$(subst .venv/,.venv-oldest/,$(INSTALL)) -e '.[test]'
	.venv-oldest/bin/python -m pip install --quiet --disable-pip-version-check $(OLDEST)
	@touch $@

test-scale: .venv/.installed-dev redis
	.venv/bin/pytest -m scale

test-servers: .venv/.installed-dev redis \
		$(addprefix .tools/conda/,redis-server redis-6 valkey-server rabbitmq-server postgresql)
	.venv/bin/pytest -m servers tests/setups tests/threads

test-manifests: .venv/.installed-manifests redis .tools/keda-models/.installed \
		$(addprefix .tools/debian/bin/,promtool prometheus nginx) \
		$(addprefix .tools/conda/,docker-compose kubernetes-client)
	$(call need,systemd-analyze,systemd)
	.venv/bin/pytest -m manifests

.venv/.installed-manifests: .venv/.installed-dev
	$(INSTALL) -e '.[manifests]'
	@touch $@

# Unpacked and not installed, so that no service starts. Debian 12 has promtool beside the server.
.tools/debian/bin/%:
	@mkdir -p $(@D)
	if command -v $*; then ln -sf "$$(command -v $*)" $@; else \
		cd $(@D)/.. && { apt-get download $* || apt-get download $(subst promtool,prometheus,$*); } && \
		dpkg -x *.deb unpacked && mv unpacked/usr/*bin/$* bin/ && rm -r unpacked *.deb; \
	fi || { echo "make test-manifests needs $* on PATH." >&2; exit 1; }

# KEDA's schema. It stays out of .venv, where its pytest plug-in would load into every run.
.tools/keda-models/.installed: | .venv/bin/pip
	$(INSTALL) --upgrade --target $(@D) cloudcoil.models.keda==2.16.1.0 cloudcoil==0.6.0
	@touch $@

test-slurm: .venv/.installed-dev redis
	$(call need,slurmctld,slurmctld slurmd slurm-client munge)
	.venv/bin/pytest -m slurm tests/deploy

test-torch: .venv-torch/.installed redis
	.venv-torch/bin/pytest -m torch

# celery-types would change what mypy says of the library, so it gets an environment of its own.
test-types: .venv-types/.installed
	.venv-types/bin/python -m tests.acceptance.typed_guide

.venv-types/.installed: pyproject.toml constraints.txt | .venv/bin/pip
	.venv/bin/python -m venv .venv-types
	$(subst .venv/,.venv-types/,$(INSTALL)) '.[types]'
	@touch $@

.venv-torch/.installed: pyproject.toml constraints.txt | .venv/bin/pip
	.venv/bin/python -m venv .venv-torch
	$(subst .venv/,.venv-torch/,$(INSTALL)) -e '.[test,torch]'
	@touch $@

# It installs nothing more on a machine with no GPU, where every test is skipped.
test-gpu: .venv/.installed-dev redis
	@if nvidia-smi -L 2>/dev/null | grep -q GPU; then \
		$(MAKE) .venv-gpu/.installed && .venv-gpu/bin/pytest -m gpu tests/gpu; \
	else .venv/bin/pytest -rs -m gpu tests/gpu; fi

.venv-gpu/.installed: pyproject.toml constraints.txt | .venv/bin/pip
	.venv/bin/python -m venv .venv-gpu
	$(subst .venv/,.venv-gpu/,$(INSTALL)) -e '.[test,torch]' 'jax[cuda13]'
	@touch $@

# Each conda-forge package gets a folder of its own, where the tests look for it.
.tools/conda/%:
	$(if $(CONDA),,$(error $(or $(SPEC),$*) comes from conda-forge. Put micromamba, mamba or conda on PATH))
	$(CONDA) create -q -y -p $(CURDIR)/$@ --override-channels -c conda-forge '$(or $(SPEC),$*)' \
		|| { rm -rf $@; exit 1; }
.tools/conda/redis-6: SPEC = redis-server<7

.PHONY: bench bench-instructions bench-scale bench-fleet

# make bench BENCH="drain --repeats 9" passes arguments on; BENCH=--help lists them.
bench: .venv-bench/.installed redis $(if $(BENCH),,bench-instructions)
	@exec .venv-bench/bin/python -m benchmarks $(BENCH)

bench-instructions: .venv/.installed redis
	$(call need,valgrind,valgrind)
	@.venv/bin/python -m benchmarks.instructions

bench-scale: .venv/.installed redis
	@mkdir -p build/bench
	@exec .venv/bin/python -m benchmarks.scale --json build/bench/scale.json

bench-fleet: .venv/.installed redis
	@exec .venv/bin/python -m benchmarks.fleet

# The peers get an environment of their own.
.venv-bench/.installed: pyproject.toml constraints.txt | .venv/bin/pip
	.venv/bin/python -m venv .venv-bench
	$(subst .venv/,.venv-bench/,$(INSTALL)) -e '.[bench]'
	@touch $@
