PYTHON ?= python3
BIN := .venv/bin
# A bare pytest leaves out the directories that `make test` does not run. This one takes whatever it is given.
ANY_TESTS := -o addopts=--import-mode=importlib
PYTEST := $(BIN)/pytest $(ANY_TESTS)
# More workers than a small machine has cores, since tests spend much of their time waiting.
WORKERS := -n 4 --dist worksteal
# The tests that depend most on the version of git.
GIT_TESTS := $(patsubst %,tests/e2e/test_%.py,format sync_delivery sync_full_disk upkeep) \
	$(patsubst %,tests/integration/%.py,test_git_answers test_ssh system/test_hub slow/test_other_bus slow/test_sync_remotes) \
	tests/integration/slow/test_sync_many_branches.py::test_a_narrow_push_sends_only_what_is_new_and_can_lose_a_race
# Of the two ways to install, the newest Python takes this one.
FROM_GIT_URL := tests/integration/test_distribution.py::test_an_installed_copy_runs[git_url]

.PHONY: test test-slow test-system test-release test-newest test-oldest test-integration test-runtimes soak demo bench bench-scale lint docs packages bytecode

test: .venv/test bytecode
	$(BIN)/pytest $(WORKERS)

test-slow: .venv/test bytecode
	$(PYTEST) $(WORKERS) tests/integration/slow

# Needs Linux with user namespaces, and the programs that docs/testing.md lists.
test-system: .venv/test bytecode
	$(PYTEST) -n 2 tests/faults/system tests/integration/system

# Needs this repository's history.
test-release: .venv/test bytecode
	$(PYTEST) -n 2 tests/integration/release

# These two need sshd, and micromamba to install from conda-forge. Delete .venv/newest to move on to newer versions.
test-newest: .venv/newest/ready
	.venv/newest/bin/python -m compileall -q gitbus registry notify process
	.venv/newest/bin/git --version
	PATH="$(CURDIR)/.venv/newest/bin:$$PATH" pytest $(ANY_TESTS) $(WORKERS) '$(FROM_GIT_URL)' tests/unit $(GIT_TESTS) tests/integration/newest

test-oldest: .venv/test bytecode .venv/oldest/ready
	.venv/oldest/bin/git --version
	PATH="$(CURDIR)/.venv/oldest/bin:$$PATH" $(PYTEST) $(WORKERS) $(GIT_TESTS)

# These two need servers, a browser and micromamba: see .ci/run. They install the agent CLIs into the user's cache.
test-integration: .venv/test bytecode
	tests/support/agents/install
	$(PYTEST) -n 2 tests/integration --deselect '$(FROM_GIT_URL)' \
		$(patsubst %,--ignore=tests/integration/%,slow system release runtimes terminal newest)

test-runtimes: .venv/test bytecode
	tests/support/agents/install
	$(PYTEST) -n 2 tests/integration/runtimes tests/integration/terminal

soak: .venv/test bytecode
	GITBUS_SOAK=1 $(PYTEST) -n 3 tests/faults

demo: .venv/base
	$(BIN)/gitbus demo

bench: .venv/bench bytecode
	$(BIN)/python -m bench $(ONLY)

bench-scale: bytecode
	$(BIN)/python -m bench.scale
	$(BIN)/python -m bench.volumes

lint: .venv/lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports --no-cache

docs: .venv/base
	$(BIN)/python docs/make_cli_reference.py > docs/cli.md

packages: .venv/base
	$(BIN)/python packages/make.py

# As an installed copy has. Where Python may not write it, every command would compile the source.
bytecode: .venv/base
	$(BIN)/python -m compileall -q gitbus registry notify process

.venv/base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/test: .venv/base
	$(BIN)/pip install --quiet --editable '.[test]'
	touch $@

.venv/bench: .venv/base
	$(BIN)/pip install --quiet --editable '.[bench]'
	touch $@

.venv/lint: .venv/test
	$(BIN)/pip install --quiet --editable '.[test,lint]'
	touch $@

.venv/newest/ready: pyproject.toml
	micromamba create --yes --quiet --prefix "$(CURDIR)/$(@D)" --channel conda-forge git python pip
	.venv/newest/bin/pip install --quiet --editable '.[test]'
	touch $@

# The oldest git that README.md allows.
.venv/oldest/ready:
	micromamba create --yes --quiet --prefix "$(CURDIR)/$(@D)" --channel conda-forge git=2.37
	touch $@
