# The first Python that is new enough; or name one: make demo PYTHON=/path/to/python
PYTHON ?= $(shell for p in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$p && break; done)
INSTALL = .venv/bin/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
export PATH := $(PATH):$(CURDIR)/.tools/redis/bin

.PHONY: demo test redis

# make demo FOLDER=~/notes works on your own files.
demo: .venv/.installed redis
	@exec .venv/bin/python -m app demo $(if $(FOLDER),--folder "$$FOLDER")

test: .venv/.installed-dev redis
	.venv/bin/pytest -n 3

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

.PHONY: bench bench-scale

# make bench BENCH="drain --repeats 9" passes arguments on; BENCH=--help lists them.
bench: .venv-bench/.installed redis
	@exec .venv-bench/bin/python -m benchmarks $(BENCH)

bench-scale: .venv/.installed redis
	@mkdir -p build/bench
	@exec .venv/bin/python -m benchmarks.scale --json build/bench/scale.json

# The peers get an environment of their own.
.venv-bench/.installed: pyproject.toml constraints.txt | .venv/bin/pip
	.venv/bin/python -m venv .venv-bench
	$(subst .venv/,.venv-bench/,$(INSTALL)) -e '.[bench]'
	@touch $@
