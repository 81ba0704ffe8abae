PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PACKAGES := protocol mechanisms broker agents lab conformance cli
SOURCES := $(shell find $(PACKAGES) configs -type f -not -name '*.pyc' | sort)
# An editable install links each file, so it is redone when the list of files changes.
LISTING := $(firstword $(shell echo $(SOURCES) | cksum))
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt --config-settings editable_mode=strict -e
CONDA := micromamba create --quiet --yes --override-channels -c conda-forge -p
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: demo test quick lint faults bench arm spec

demo: $(VENV)/.core-$(LISTING)
	$(BIN)/hushmatch demo

test: $(VENV)/.test-$(LISTING) programs
	$(PYTEST) $(ARGS)

quick: $(VENV)/.test-$(LISTING)
	$(PYTEST) -m "not slow" $(ARGS)

lint: $(VENV)/.test-$(LISTING) js/node_modules/.bin/tsc
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict $(PACKAGES:%=-p hushmatch.%)
	$(BIN)/lint-imports
	cd js && npm run --silent check

faults: $(VENV)/.core-$(LISTING)
	$(BIN)/hushmatch audit faults --seeds 10000

bench: $(VENV)/.bench-$(LISTING) programs
	@bash .ci/install nats-server redis-server
	$(if $(filter bandit,$(CASES)),$(INSTALL) '.[bandit]')
	PATH="$$PATH:/usr/sbin" $(BIN)/python benchmarks/run.py $(CASES)

arm: $(VENV)/.test-$(LISTING) programs
	PATH="$(CURDIR)/$(BIN):$$PATH" bash tests/system/on_arm.sh

spec: $(VENV)/.core-$(LISTING)
	$(BIN)/python -m hushmatch.conformance.specification docs

# With these libraries, `make test` also runs examples/cameras.
.PHONY: example-libraries
example-libraries: $(VENV)/.test-$(LISTING)
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -r examples/cameras/requirements.txt

# With this, `make test` also runs a cluster of RabbitMQ 4.
.PHONY: rabbitmq-4
rabbitmq-4: | $(BIN)/pip
	test -d $(VENV)/$@ || $(CONDA) $(CURDIR)/$(VENV)/$@ 'rabbitmq-server=4'

.PHONY: programs
programs:
	@bash .ci/install mosquitto

js/node_modules/.bin/tsc: js/package.json
	@bash .ci/install npm
	cd js && npm install --include=dev --no-audit --no-fund --ignore-scripts
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "hushmatch needs Python 3.15 or later")'
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || bash .ci/install python3-venv
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	@rm -f $(VENV)/.core-* && touch $@

$(VENV)/.test-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[test]'
	@rm -f $(VENV)/.test-* && touch $@

$(VENV)/.bench-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[bench]'
	@rm -f $(VENV)/.bench-* && touch $@
