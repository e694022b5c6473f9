export ORT_DISABLE_TELEMETRY := 1
export OPENVINO_TELEMETRY_OPTOUT := 1

# The local Triton's Python backend needs numpy 1, which ends at Python 3.12.
TRITON_PYTHON ?= >=3.11,<3.13
UV := .tools/uv/bin/uv
BIN := .venv/bin
# Two test processes of one thread each: thread pools that share cores slow each other severalfold.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 --dist=loadfile

.PHONY: install install-train demo serve test test-full lint protos docs docs-images models triton bench images

install: .venv/.installed

$(UV):
	python3 -m venv .tools/uv
	.tools/uv/bin/pip install --quiet uv==0.14.0

.venv/.installed: .python-version pyproject.toml uv.lock | $(UV)
	$(UV) sync --frozen --inexact
	touch $@

install-train: install
	$(UV) sync --frozen --inexact --all-extras

demo: install
	$(BIN)/python tools/demo.py $${FRAME:+"$$FRAME"}

serve: install
	exec $(BIN)/endoserve serve

test: install
	$(PYTEST)

test-full: install-train models .tools/triton/.installed
	$(PYTEST) -m "full or not full"

lint: install-train
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

protos: install
	PATH="$(BIN):$$PATH" python -m grpc_tools.protoc -I protos \
		--python_out=services --mypy_out=services protos/endoserve/v1/*.proto
	PATH="$(BIN):$$PATH" python -m grpc_tools.protoc -I protos \
		--grpc_python_out=services --mypy_grpc_out=services protos/endoserve/v1/frame_analysis.proto

docs: install
	$(BIN)/python tools/write_references.py

docs-images: install
	$(BIN)/python tools/write_images.py

models: install-train
	$(BIN)/endoserve-train export $${PROFILE:+--profile "$$PROFILE"}

.tools/triton/.installed: $(wildcard deploy/local-triton/*.*) | $(UV)
	deploy/local-triton/install.sh $(UV) "$(TRITON_PYTHON)" .tools/triton
	touch $@

triton: install .tools/triton/.installed
	$(BIN)/endoserve models repository build/triton
	exec deploy/local-triton/run.sh --model-repository build/triton

bench: models .tools/triton/.installed
	$(BIN)/python tools/bench.py

TAG ?= $(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)

images:
	@test -n "$(REGISTRY)" || { echo "usage: make images REGISTRY=registry.example/team"; exit 1; }
	docker build -f deploy/Dockerfile --target orchestrator -t "$(REGISTRY)/endoserve:$(TAG)" .
	docker build -f deploy/Dockerfile --target triton -t "$(REGISTRY)/endoserve-triton:$(TAG)" .
	docker push "$(REGISTRY)/endoserve:$(TAG)"
	docker push "$(REGISTRY)/endoserve-triton:$(TAG)"
