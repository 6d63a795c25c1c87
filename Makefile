# Each target works in a fresh clone that has only Python 3.11 or later, and make.
PYTHON ?= python3
TOX := .venv/bin/tox

.PHONY: verify test test-all environments clean

# Every built-in op and path, under the quick profile. For another run: make verify ARGS="mm --profile thorough"
verify: $(TOX)
	$(TOX) run -q -e verify $(if $(ARGS),-- $(ARGS))

# Lint, types and tests. test-all also runs the tests marked long.
test: SHORT := --short
test test-all: $(TOX)
	$(TOX) run-parallel --parallel all --parallel-no-spinner -- $(SHORT) $(ARGS)

# What make test would install first.
environments: $(TOX)
	$(TOX) run-parallel --parallel all --parallel-no-spinner --notest

$(TOX):
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install -q tox==4.71.1

clean:
	rm -rf .venv .tox .hypothesis .*_cache build dist *.egg-info gemmcheck-out
