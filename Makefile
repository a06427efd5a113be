PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
SERVER_PACKAGES := java:default-jre-headless mvn:maven redis-server:redis-server initdb:postgresql

.PHONY: setup demo test test-slow test-packages test-models servers servers-stop lint schemas check-wheel

setup: .venv/.installed

.venv/.installed: pyproject.toml
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/pip install --quiet uv; }
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/erc-stream demo

test: test-packages test-models
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-slow: test-packages test-models
	$(BIN)/pytest -m slow

test-packages:
	tools/system-packages.sh libportaudio.so:libportaudio2 $(SERVER_PACKAGES) docker-compose:docker-compose curl:curl chromium:chromium

# Downloads and exports the multilingual models once, so that no server's startup timeout includes that.
test-models: setup
	$(BIN)/python -c "from erc_stream.config import AnalyseConfig; \
	from erc_stream.pipeline.analyse.loading import AnalyseStageLoader; \
	AnalyseStageLoader(AnalyseConfig(device='cpu')).prepare_multilingual_models()"

servers: setup
	tools/system-packages.sh $(SERVER_PACKAGES)
	$(BIN)/python -m deploy.local.servers start
	$(BIN)/erc-stream topics --kafka 127.0.0.1:9092

servers-stop: setup
	$(BIN)/python -m deploy.local.servers stop

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schemas: setup
	$(BIN)/python -m erc_stream.records.schemas schemas

check-wheel: setup
	tools/check-wheel.sh
