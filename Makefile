GOLANGCI_LINT_VERSION      := v2.15.0
GOVULNCHECK_VERSION        := v1.11.0
NFPM_VERSION               := v2.48.0
BUF_VERSION                := v1.76.0
PROTOC_GEN_GO_VERSION      := v1.36.12
PROTOC_GEN_GO_GRPC_VERSION := v1.6.2
# conda-forge's onnxruntime-cpp, build hc421db2_0_cpu for linux-64.
ONNXRUNTIME_VERSION        := 1.24.2
ONNXRUNTIME_CPP_SHA256     := b7bfb985994f2fd5efec3e513e07f4ee54b5b452db93f9e3c377fbffc4a1561c
# NVIDIA's wheels that hold cuda.h and nvml.h.
CUDA_RUNTIME_VERSION       := 13.2.86
NVML_VERSION               := 13.5.79
# conda-forge's ollama, build cpu_hacd46da_0 for linux-64, and the libstdcxx that it needs, h934c35e_19.
OLLAMA_VERSION             := 0.24.0
OLLAMA_SHA256              := e392b5db5354c3e8870faf8585141b164b55049af3cbd5cc3bbfe4c30bac35a9
LIBSTDCXX_VERSION          := 15.2.0
LIBSTDCXX_SHA256           := dff1058c76ec6b8759e41cefa2508162d00e4a5e6721aa68ec3fd10094e702dc
# NVIDIA's perf_analyzer needs glibc 2.38, so it runs on conda-forge's sysroot_linux-64, build he3f20f0_6.
PERF_ANALYZER_VERSION      := 2.60.0
SYSROOT_VERSION            := 2.39
SYSROOT_SHA256             := bcbe694a9660abbe76ba25fa1fca3127b8752fc29b733de72a904c21d144ace1
# conda-forge's redis-server, build h9a70dda_0 for linux-64, and the openssl that it needs, h781a0a9_0.
REDIS_VERSION              := 8.8.0
REDIS_SHA256               := 5b3e688329464e616cb933e24486ddb267390a742d37a4a72be98ddf586f51a7
OPENSSL_VERSION            := 3.6.5
OPENSSL_SHA256             := 9c1533f1cf784f0e250919c0c9762d0b0e6bc727a79290ffb7cea1ceca1d038c
# conda-forge's kubernetes-helm, kubernetes-server, etcd, prometheus and traefik, for linux-64.
HELM_VERSION               := 4.2.0
HELM_SHA256                := 3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b
KUBERNETES_VERSION         := 1.34.3
KUBERNETES_SHA256          := 631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907
ETCD_VERSION               := 3.4.16
ETCD_SHA256                := 0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4
PROMETHEUS_VERSION         := 2.34.0
PROMETHEUS_SHA256          := 8fa3d0b91d722c2e98ce9f74f497f9e5a7134f60cd9454766a84bd887b948954
TRAEFIK_VERSION            := 3.7.1
TRAEFIK_SHA256             := 3b807f754028a8c3df7e3f3abc88c441b33dc6d85601ec14faaca91b106a448a
# conda-forge's minio-server, build hbcca054_1 for linux-64. Azurite's pin is in e2e/azurite.
MINIO_VERSION              := 2025.01.20.14.49.07
MINIO_SHA256               := 64ec235861580506d91aea596e7459afe2587322567246a35b247318606db43b
FAKE_GCS_VERSION           := v1.56.1

PYTHON        ?= python3
TRITON_PYTHON ?= $(PYTHON)
TOOLS         ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/neso-dev
FUZZ_INPUTS   ?= 5000
FUZZ_FOLDERS  ?= internal
E2E_WORKERS   ?= auto

# Each tool's folder is named after its pins, so clones share it and a new pin installs afresh.
VENV_KEY           := $(firstword $(shell { $(PYTHON) -VV; cat requirements/dev.txt; } 2>&1 | cksum))
TRITON_KEY         := $(firstword $(shell { $(TRITON_PYTHON) -VV; cat requirements/triton.txt; } 2>&1 | cksum))
MLSERVER_KEY       := $(firstword $(shell { $(TRITON_PYTHON) -VV; cat requirements/mlserver.txt; } 2>&1 | cksum))
ANALYZERS_KEY      := $(firstword $(shell { $(PYTHON) -VV; cat requirements/analyzers.txt; echo $(SYSROOT_VERSION) $(LIBSTDCXX_VERSION); } 2>&1 | cksum))
GO_TOOLS           := $(TOOLS)/$(shell go env GOVERSION | cut -d' ' -f1)
VENV               := $(TOOLS)/python-$(VENV_KEY)
ANALYZERS          := $(TOOLS)/analyzers-$(PERF_ANALYZER_VERSION)-$(ANALYZERS_KEY)
HEADERS            := $(TOOLS)/onnxruntime-headers-$(ONNXRUNTIME_VERSION)
CUDA_HEADERS       := $(TOOLS)/cuda-headers-$(CUDA_RUNTIME_VERSION)-$(NVML_VERSION)
GOLANGCI_LINT      := $(GO_TOOLS)/golangci-lint@$(GOLANGCI_LINT_VERSION)/golangci-lint
GOVULNCHECK        := $(GO_TOOLS)/govulncheck@$(GOVULNCHECK_VERSION)/govulncheck
NFPM               := $(GO_TOOLS)/nfpm@$(NFPM_VERSION)/nfpm
BUF                := $(GO_TOOLS)/buf@$(BUF_VERSION)/buf
PROTOC_GEN_GO      := $(GO_TOOLS)/protoc-gen-go@$(PROTOC_GEN_GO_VERSION)/protoc-gen-go
PROTOC_GEN_GO_GRPC := $(GO_TOOLS)/protoc-gen-go-grpc@$(PROTOC_GEN_GO_GRPC_VERSION)/protoc-gen-go-grpc
PY                 := $(VENV)/bin/python
# Triton's wheel, this Ollama and this Redis are for x86-64 only.
ON_X86_64           = $(if $(filter x86_64,$(shell uname -m)),$1)
TRITON             := $(call ON_X86_64,$(TOOLS)/triton-$(TRITON_KEY)/.installed)
OLLAMA             := $(call ON_X86_64,$(TOOLS)/ollama-$(OLLAMA_VERSION)/.installed)
REDIS_HOME         := $(TOOLS)/redis-$(REDIS_VERSION)-$(OPENSSL_VERSION)
REDIS              := $(call ON_X86_64,$(REDIS_HOME)/.installed)
HELM_HOME          := $(TOOLS)/helm-$(HELM_VERSION)
HELM_INSTALLED     := $(call ON_X86_64,$(HELM_HOME)/.installed)
CLUSTER            := $(TOOLS)/cluster-$(KUBERNETES_VERSION)-$(ETCD_VERSION)-$(PROMETHEUS_VERSION)-$(TRAEFIK_VERSION)
MINIO_HOME         := $(TOOLS)/minio-$(MINIO_VERSION)
MINIO_INSTALLED    := $(call ON_X86_64,$(MINIO_HOME)/.installed)
FAKE_GCS           := $(GO_TOOLS)/fake-gcs-server@$(FAKE_GCS_VERSION)/fake-gcs-server
AZURITE_HOME       := $(TOOLS)/azurite-$(firstword $(shell cksum e2e/azurite/package-lock.json))
# The reports' tests use a browser on PATH, or else fetch Debian's.
BROWSERS           := chromium google-chrome chromium-browser chromium-headless-shell
FETCHED_CHROMIUM   := $(TOOLS)/chromium/chromium
CHROMIUM           ?= $(firstword $(foreach name,$(BROWSERS),$(shell command -v $(name))) $(FETCHED_CHROMIUM))

export ONNXRUNTIME_INCLUDE := $(HEADERS)
export CUDA_INCLUDE        := $(CUDA_HEADERS)/nvidia/cu13/include
export TRITON_ENV          := $(TOOLS)/triton-$(TRITON_KEY)
export MLSERVER_ENV        := $(TOOLS)/mlserver-$(MLSERVER_KEY)
export BENCH_OLLAMA        := $(TOOLS)/ollama-$(OLLAMA_VERSION)
export BENCH_CACHE         := $(TOOLS)/bench
export REDIS_SERVER        := $(if $(REDIS),$(REDIS_HOME)/bin/)redis-server
export HELM                := $(if $(HELM_INSTALLED),$(HELM_HOME)/)helm
export MINIO               := $(if $(MINIO_INSTALLED),$(MINIO_HOME)/bin/)minio
export CHROMIUM            := $(CHROMIUM)

.PHONY: build dist test-dist test lint lint-go lint-python test-go test-fuzz test-e2e test-gpu test-vllm test-analyzers test-sanitizers test-stores test-kubernetes soak audit bench bench-builds profile chart screenshot format generate pin help runtime triton ollama
.NOTPARALLEL:

# gRPC's unused debug pages are templates, which can call any method, so with them the linker keeps every one.
build: ## Build bin/neso
	CGO_ENABLED=0 go build -tags grpcnotrace -o bin/neso ./cmd/neso

dist: $(NFPM) ## Build archives and Debian packages in dist/; VERSION names them, and ARCH picks one
	$(PYTHON) scripts/dist.py --nfpm=$(NFPM) $(addprefix --version=,$(VERSION)) $(addprefix --arch=,$(ARCH))

# These read what clients send. The other fuzz targets run their seeds in test-go.
test: FUZZ_FOLDERS = $(addprefix internal/,access api config llm repository shm trace)
test: lint test-go test-fuzz test-e2e ## Run the linters and all tests

lint: lint-go lint-python ## Run the linters

lint-go: $(GOLANGCI_LINT)
	$(GOLANGCI_LINT) run

lint-python: $(VENV)/.installed
	$(PY) -m ruff check
	$(PY) -m ruff format --check
	$(PY) -m mypy

test-go: export NESO_TEST_PYTHON = $(PY)
test-go: runtime $(VENV)/.installed $(REDIS) $(HEADERS)/.installed $(CUDA_HEADERS)/.installed ## Run the Go tests; ARGS replaces ./...
	@if command -v $(firstword $(shell go env CC)) >/dev/null; then \
		set -x; CGO_ENABLED=1 go test -race $(or $(ARGS),./...); \
	else \
		echo "warning: the race detector needs a C compiler; testing without it. Install gcc." >&2; \
		set -x; CGO_ENABLED=0 go test $(or $(ARGS),./...); \
	fi

test-fuzz: ## Run each fuzz target in FUZZ_FOLDERS on FUZZ_INPUTS inputs
	scripts/fuzz.sh $(FUZZ_INPUTS) $(FUZZ_FOLDERS)

test-e2e: runtime $(VENV)/.installed $(MINIO_INSTALLED) $(HELM_INSTALLED) $(REDIS) $(TRITON) $(filter $(FETCHED_CHROMIUM),$(CHROMIUM)) $(HEADERS)/.installed $(CUDA_HEADERS)/.installed ## Run real clients against the binary; ARGS go to pytest
	NESO_BINARY=bin/neso $(PY) -m pytest --numprocesses $(E2E_WORKERS) --maxprocesses 4 --dist loadfile $(ARGS)

# Go's tests for cards are named TestGPU..., and run on simulated ones in test-go.
test-gpu: build $(VENV)/.installed ## Run the tests and the benchmark that need an NVIDIA card; ARGS go to pytest
	NESO_TEST_GPU=1 CGO_ENABLED=0 go test -count=1 -p 1 -run '^TestGPU' -bench '^BenchmarkGPU' -benchtime 9x \
		$$(grep -rlE --include='*_test.go' '^func (Test|Benchmark)GPU' ./internal | xargs dirname | sort -u)
	NESO_BINARY=bin/neso $(PY) -m pytest -m gpu $(ARGS)

test-vllm: build $(VENV)/.installed ## Run the real vLLM on the CPU; it installs 10 GB unless VLLM_PYTHON has it
	$(if $(VLLM_PYTHON),,bin/neso runtime install vllm)
	NESO_BINARY=bin/neso $(PY) -m pytest -m vllm e2e/test_vllm_real.py $(ARGS)

test-analyzers: build $(ANALYZERS)/.installed ## Run NVIDIA's perf_analyzer and genai-perf against Neso, on x86-64
	NESO_BINARY=bin/neso ANALYZERS_BIN=$(ANALYZERS)/bin $(PY) -m pytest -m analyzers e2e/test_analyzers.py $(ARGS)

test-sanitizers: build $(VENV)/.installed $(TRITON) ## Run the C++ backends and their host under AddressSanitizer and LeakSanitizer
	NESO_BINARY=bin/neso $(PY) -m pytest -m sanitizers e2e/cpp $(ARGS)

test-kubernetes: runtime $(VENV)/.installed $(MINIO_INSTALLED) $(CUDA_HEADERS)/.installed $(HELM_INSTALLED) $(CLUSTER)/.installed ## Try deploy/ on a real kube-apiserver, Prometheus and proxy, on x86-64
	NESO_BINARY=bin/neso CLUSTER_BIN=$(CLUSTER) $(PY) -m pytest -m kubernetes e2e/kube $(ARGS)

test-dist: $(VENV)/.installed $(CUDA_HEADERS)/.installed $(NFPM) ## Build, install and run the packages and the image's steps; ARGS go to pytest
	$(PY) -m pytest -m dist e2e/packages $(ARGS)

test-stores: build $(VENV)/.installed $(MINIO_INSTALLED) $(FAKE_GCS) $(AZURITE_HOME)/.installed ## Serve models from MinIO, fake-gcs-server and Azurite, which needs npm
	NESO_BINARY=bin/neso FAKE_GCS_SERVER=$(FAKE_GCS) AZURITE=$(AZURITE_HOME)/node_modules/.bin/azurite-blob \
		$(PY) -m pytest -m '' e2e/test_cloud_stores.py e2e/test_platforms.py::test_vertex_ai_reads_its_bucket $(ARGS)

soak: runtime $(VENV)/.installed ## Check every answer of every backend through 20 minutes of faults; try ARGS=--help
	NESO_BINARY=bin/neso PYTHONPATH=python $(PY) -m e2e.soak $(ARGS)

# The database is also a Go module, so it comes wherever dependencies do.
audit: $(GOVULNCHECK) ## Check the Go code against known vulnerabilities; VULNDB names another database
	@set -e; db="$(VULNDB)"; if [ -z "$$db" ]; then \
		module=golang.org/x/vulndb@$$(go list -m -f "{{.Version}}" golang.org/x/vulndb@latest); \
		go mod download $$module; db=file://$$(go env GOMODCACHE)/$$module/data/osv; \
	fi; set -x; CGO_ENABLED=0 $(GOVULNCHECK) -db "$$db" ./cmd/neso

bench: runtime $(VENV)/.installed $(TRITON) $(OLLAMA) $(MLSERVER_ENV)/.installed ## Compare Neso with its peers; try ARGS=--help
	@NESO_BINARY=bin/neso $(PY) -m bench $(ARGS)

bench-builds: runtime $(VENV)/.installed ## Compare bin/neso with the binary that BASE names; ARGS go to the benchmark
	@$(PY) -m bench.builds $(or $(BASE),$(error name the binary to beat with BASE=PATH)) bin/neso $(ARGS)

profile: runtime $(VENV)/.installed ## Profile a server under load, into bin/profiles; try ARGS=--help
	@$(PY) -m bench.profiles bin/profiles $(ARGS)

chart: ## Draw docs/speed.svg from the figures in docs/performance.md
	$(PYTHON) -m bench.chart

screenshot: runtime $(VENV)/.installed $(filter $(FETCHED_CHROMIUM),$(CHROMIUM)) ## Take docs/console.png from a server under load
	NESO_BINARY=bin/neso $(PY) -m e2e.console_screenshot docs/console.png

format: $(GOLANGCI_LINT) $(VENV)/.installed ## Format the Go and Python code
	$(GOLANGCI_LINT) fmt
	$(PY) -m ruff check --select I --fix
	$(PY) -m ruff format

generate: $(BUF) $(PROTOC_GEN_GO) $(PROTOC_GEN_GO_GRPC) ## Generate internal/pb and the client's schema from proto/
	$(BUF) lint
	PATH="$(dir $(PROTOC_GEN_GO)):$(dir $(PROTOC_GEN_GO_GRPC)):$$PATH" $(BUF) generate
	go test ./client -run TestSchema -update

pin: $(VENV)/.installed ## Update the locks in requirements/ and the runtimes' from their .in files; ARGS go to uv
	set -e; for wanted in requirements/*.in; do \
		$(PY) -m uv pip compile --quiet --universal --python-version 3.11 --no-annotate \
			--custom-compile-command 'make pin' $$wanted -o $${wanted%.in}.txt $(ARGS); \
	done
	$(PY) scripts/lock_environments.py $(ARGS)

triton: $(TRITON) ## Install the real Triton that Neso is compared with, and print where
	@echo $(TRITON_ENV)

ollama: $(OLLAMA) ## Install the Ollama that Neso is compared with, and print where
	@echo $(BENCH_OLLAMA)

help: ## List these targets
	@awk -F':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-15s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

# Installed ahead, so that no test or benchmark waits for a download or a compiler.
runtime: build
	bin/neso runtime install onnxruntime llamacpp openvino treelite

$(VENV)/.installed:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Python 3.11 or later is needed; name one with PYTHON=python3.N" >&2; exit 1; }
	$(PYTHON) -m venv --clear $(VENV)
	$(PY) -m pip install --quiet --no-deps --requirement requirements/dev.txt
	$(PY) -m pip check
	touch $@

$(TRITON_ENV)/.installed:
	@$(TRITON_PYTHON) -c 'import sys; sys.exit(sys.version_info >= (3, 13))' || \
		{ echo "Triton needs NumPy 1, and so Python 3.12 or earlier; name one with TRITON_PYTHON=python3.N" >&2; exit 1; }
	$(TRITON_PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --no-deps --only-binary :all: --requirement requirements/triton.txt || \
		{ echo "Triton did not install; its wheel needs glibc 2.35 or later" >&2; exit 1; }
	touch $@

# Like Triton, it needs Python 3.12 or earlier.
$(MLSERVER_ENV)/.installed:
	$(TRITON_PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --no-deps --only-binary :all: --requirement requirements/mlserver.txt || \
		{ echo "MLServer did not install; name Python 3.11 or 3.12 with TRITON_PYTHON=python3.N" >&2; exit 1; }
	touch $@

$(ANALYZERS)/.installed: | $(VENV)/.installed
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --no-deps --only-binary :all: --requirement requirements/analyzers.txt
	$(@D)/bin/python -m pip install --quiet --no-deps --only-binary :all: --platform manylinux_2_38_x86_64 \
		--target $(@D)/wheel perf-analyzer==$(PERF_ANALYZER_VERSION)
	$(PY) scripts/fetch_conda_package.py sysroot_linux-64 $(SYSROOT_VERSION) $(SYSROOT_SHA256) $(@D)/system libc.so.6
	$(PY) scripts/fetch_conda_package.py libstdcxx $(LIBSTDCXX_VERSION) $(LIBSTDCXX_SHA256) $(@D)/system libstdc++.so.6
	printf '#!/bin/sh\nexec %s --library-path %s %s "$$@"\n' $(@D)/system/ld-linux-x86-64.so.2 \
		$(@D)/system:/lib/x86_64-linux-gnu $(@D)/wheel/perf_analyzer/bin/perf_analyzer > $(@D)/bin/perf_analyzer
	chmod +x $(@D)/bin/perf_analyzer
	touch $@

# ONNX Runtime's wheel lacks its headers, which are the same on every platform.
$(HEADERS)/.installed: | $(VENV)/.installed
	$(PY) scripts/fetch_conda_package.py onnxruntime-cpp $(ONNXRUNTIME_VERSION) $(ONNXRUNTIME_CPP_SHA256) $(@D) onnxruntime_c_api.h
	touch $@

$(CUDA_HEADERS)/.installed: | $(VENV)/.installed
	$(PY) -m pip install --quiet --no-deps --only-binary :all: --upgrade --target $(@D) \
		nvidia-cuda-runtime==$(CUDA_RUNTIME_VERSION) nvidia-nvml-dev==$(NVML_VERSION)
	touch $@

$(BENCH_OLLAMA)/.installed: | $(VENV)/.installed
	$(PY) scripts/fetch_conda_package.py ollama $(OLLAMA_VERSION) $(OLLAMA_SHA256) $(@D)
	$(PY) scripts/fetch_conda_package.py libstdcxx $(LIBSTDCXX_VERSION) $(LIBSTDCXX_SHA256) $(@D)
	touch $@

$(REDIS_HOME)/.installed: | $(VENV)/.installed
	$(PY) scripts/fetch_conda_package.py redis-server $(REDIS_VERSION) $(REDIS_SHA256) $(@D)
	$(PY) scripts/fetch_conda_package.py openssl $(OPENSSL_VERSION) $(OPENSSL_SHA256) $(@D)
	$(@D)/bin/redis-server --version
	touch $@

$(HELM_HOME)/.installed: | $(VENV)/.installed
	$(PY) scripts/fetch_conda_package.py kubernetes-helm $(HELM_VERSION) $(HELM_SHA256) $(@D) helm
	touch $@

$(CLUSTER)/.installed: | $(VENV)/.installed
	$(PY) scripts/fetch_conda_package.py kubernetes-server $(KUBERNETES_VERSION) $(KUBERNETES_SHA256) $(@D) kube-apiserver
	$(PY) scripts/fetch_conda_package.py etcd $(ETCD_VERSION) $(ETCD_SHA256) $(@D) etcd
	$(PY) scripts/fetch_conda_package.py prometheus $(PROMETHEUS_VERSION) $(PROMETHEUS_SHA256) $(@D) prometheus
	$(PY) scripts/fetch_conda_package.py traefik $(TRAEFIK_VERSION) $(TRAEFIK_SHA256) $(@D) traefik
	touch $@

$(MINIO_HOME)/.installed: | $(VENV)/.installed
	$(PY) scripts/fetch_conda_package.py minio-server $(MINIO_VERSION) $(MINIO_SHA256) $(@D)
	touch $@

$(AZURITE_HOME)/.installed:
	mkdir -p $(@D)
	cp e2e/azurite/package.json e2e/azurite/package-lock.json $(@D)
	cd $(@D) && npm ci --ignore-scripts --no-audit --no-fund --loglevel error
	touch $@

$(FAKE_GCS):
	GOBIN=$(@D) go install github.com/fsouza/fake-gcs-server@$(FAKE_GCS_VERSION)

$(FETCHED_CHROMIUM):
	scripts/fetch_chromium.sh $(@D)

$(GOLANGCI_LINT):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)

$(GOVULNCHECK):
	GOBIN=$(@D) go install golang.org/x/vuln/cmd/govulncheck@$(GOVULNCHECK_VERSION)

$(NFPM):
	GOBIN=$(@D) go install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)

$(BUF):
	GOBIN=$(@D) go install github.com/bufbuild/buf/cmd/buf@$(BUF_VERSION)

$(PROTOC_GEN_GO):
	GOBIN=$(@D) go install google.golang.org/protobuf/cmd/protoc-gen-go@$(PROTOC_GEN_GO_VERSION)

$(PROTOC_GEN_GO_GRPC):
	GOBIN=$(@D) go install google.golang.org/grpc/cmd/protoc-gen-go-grpc@$(PROTOC_GEN_GO_GRPC_VERSION)
