# Tools are installed into .tools, and nowhere else.
CARGO_TARGET_DIR ?= target
TARGET := $(abspath $(CARGO_TARGET_DIR))
VENV := .tools/venv
PYTHON := PYTHONPATH=tests $(VENV)/bin/python
PACKAGING := PATH="$(CURDIR)/.tools/package/bin:$$PATH"
TERRAFORM_TOOLS := $(CURDIR)/.tools/terraform
STACK ?= targetsync
ARCH ?= x86_64
SEEDS ?= 0..100000

export SAM_CLI_TELEMETRY := 0
export CHECKPOINT_DISABLE := 1

.PHONY: help build demo test lint soak bench terraform-tools test-terraform package deploy test-package

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-16s %s\n", $$1, $$2 }' Makefile

build: ## Build the debug binary
	cargo build --locked

demo: build $(VENV)/demo.done ## Watch instances join and leave groups, on an emulator
	@$(PYTHON) tests/demo.py $(TARGET)/debug/targetsync

test: build $(VENV)/test.done .tools/emulator.done ## Run the unit, simulation, end-to-end and template tests
	cargo test --locked
	$(PYTHON) -m pytest tests/e2e --binary=$(TARGET)/debug/targetsync

lint: $(VENV)/test.done ## Run rustfmt, clippy, cfn-lint, ruff and mypy
	cargo fmt --all --check
	cargo clippy --locked --all-targets -- -D warnings
	cargo clippy --locked --package targetsync-soak --examples -- -D warnings
	$(VENV)/bin/cfn-lint template.yaml
	$(VENV)/bin/ruff check --config tests/pyproject.toml tests scripts
	$(VENV)/bin/ruff format --config tests/pyproject.toml --check tests scripts
	cd tests && ../$(VENV)/bin/mypy harness bench demo.py ../scripts

soak: ## Simulate 100,000 seeds, or SEEDS=N, or SEEDS=FIRST..END
	cargo run --locked --profile soak --package targetsync-soak --example soak -- $(SEEDS)

bench: $(VENV)/test.done ## Measure cold start, memory and API calls
	cargo build --locked --release
	$(PYTHON) -m bench.run $(TARGET)/release/targetsync
	cargo test --locked --quiet sim::scale::bench -- --ignored --nocapture

terraform-tools: ## Install Terraform, OpenTofu and the AWS provider from conda-forge, with micromamba
	micromamba create --yes --quiet --prefix $(TERRAFORM_TOOLS) --channel conda-forge terraform opentofu terraform-provider-aws
	ln -sfn registry.terraform.io $(TERRAFORM_TOOLS)/plugins/registry.opentofu.org

test-terraform: build $(VENV)/test.done ## Apply the examples and the migration, and count dropped requests (TERRAFORM=tofu)
	$(if $(wildcard $(TERRAFORM_TOOLS)),PATH="$(TERRAFORM_TOOLS)/bin:$$PATH" TERRAFORM_PLUGIN_DIR=$(TERRAFORM_TOOLS)/plugins) \
	  $(PYTHON) -m pytest tests/terraform --binary=$(TARGET)/debug/targetsync

package: .tools/package.done ## Build .aws-sam/build for `sam deploy` (ARCH=arm64 for Graviton)
	$(PACKAGING) sam build --parameter-overrides Architecture=$(ARCH)

deploy: .tools/package.done ## Build, and deploy or upgrade the stack (STACK=NAME, SET='DryRun=true ...')
	$(PACKAGING) python scripts/deploy.py --stack-name $(STACK) $(SET)

test-package: package $(VENV)/test.done .tools/emulator.done ## Run the packaged bootstrap under the Lambda emulator
	$(PYTHON) -m pytest tests/e2e/test_function.py tests/package --binary=.aws-sam/build/Function/bootstrap

$(VENV)/%.done: tests/requirements/%.txt tests/requirements/demo.txt
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet -r $<
	touch $@

# SAM pins versions that moto does not accept, so it has an environment of its own.
.tools/package.done: tests/requirements/package.txt
	python3 -m venv .tools/package
	.tools/package/bin/pip install --quiet -r $<
	touch $@

# The Runtime Interface Emulator ships inside SAM's wheel.
.tools/emulator.done: tests/requirements/package.txt | $(VENV)/test.done
	$(VENV)/bin/pip install --quiet --no-deps --no-compile --upgrade --target .tools/emulator $$(grep aws-sam-cli $<)
	chmod +x .tools/emulator/samcli/local/rapid/aws-lambda-rie-*
	touch $@
