# Tools are installed into .tools, and nowhere else.
CARGO_TARGET_DIR ?= target
TARGET := $(abspath $(CARGO_TARGET_DIR))
VENV := .tools/venv
PYTHON := PYTHONPATH=tests $(VENV)/bin/python
PACKAGING := PATH="$(CURDIR)/.tools/package/bin:$$PATH"
TERRAFORM_TOOLS := $(CURDIR)/.tools/terraform
# The tools that `make terraform-tools` has installed, or else those on PATH.
WITH_TERRAFORM = $(if $(wildcard $(TERRAFORM_TOOLS)),PATH="$(TERRAFORM_TOOLS)/bin:$$PATH" TERRAFORM_PLUGIN_DIR=$(TERRAFORM_TOOLS)/plugins)
CONDA := micromamba create --yes --quiet --channel conda-forge --prefix
STACK ?= targetsync
ARCH ?= x86_64
TERRAFORM ?= terraform
PROOF ?= .proof
SEEDS ?= 0..100000

PROVE = TERRAFORM=$(TERRAFORM) .tools/package/bin/python -m prove --folder $(PROOF)
# The flag in the second argument, if the variable in the first is 1.
switch = $(if $(filter-out 0 1,$($1)),$(error $1 must be 1 or 0),$(if $(filter 1,$($1)),$2))

export SAM_CLI_TELEMETRY := 0
export CHECKPOINT_DISABLE := 1

.PHONY: help build demo test-quick test lint lint-workflows soak bench terraform-tools check-terraform test-terraform
.PHONY: test-deployed dist test-dist package deploy test-package prove prove-clean test-prove

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-16s %s\n", $$1, $$2 }' Makefile

build: ## Build the debug binary
	cargo build --locked

demo: build $(VENV)/demo.done ## Watch instances join and leave groups, on an emulator
	@$(PYTHON) tests/demo.py $(TARGET)/debug/targetsync

test-quick: ## Run every Rust test that needs no AWS SDK
	cargo test --locked --workspace --exclude targetsync --exclude targetsync-aws

test: build $(VENV)/test.done .tools/emulator.done ## Run the unit, simulation, end-to-end and template tests
	cargo test --locked --workspace
	$(PYTHON) -m pytest tests/e2e --binary=$(TARGET)/debug/targetsync

lint: $(VENV)/test.done ## Run rustfmt, clippy, cfn-lint, ruff and mypy
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --no-default-features -- -D warnings
	$(VENV)/bin/cfn-lint template.yaml lender.yaml examples/*/*.yaml
	$(VENV)/bin/ruff check --config tests/pyproject.toml tests scripts prove
	$(VENV)/bin/ruff format --config tests/pyproject.toml --check tests scripts prove
	cd tests && ../$(VENV)/bin/mypy harness bench demo.py ../scripts ../prove

lint-workflows: .tools/linters.done ## Run actionlint and shellcheck
	PATH="$(CURDIR)/.tools/linters/bin:$$PATH" actionlint .github/workflows/*.yml
	.tools/linters/bin/shellcheck .ci/run examples/shell/*.sh

soak: ## Simulate 100,000 seeds, or SEEDS=N, or SEEDS=FIRST..END
	cargo run --locked --profile soak --package targetsync-sim --example soak -- $(SEEDS)

bench: dist $(VENV)/test.done ## Measure cold start, memory and API calls, on the zips for ARCH
	$(PYTHON) -m bench.run dist/*-lambda-$(ARCH).zip dist/*-linux-$(ARCH).zip
	cargo test --locked --quiet --package targetsync-sim scale::bench -- --ignored --nocapture

terraform-tools: .tools/terraform.done ## Install Terraform, OpenTofu and their providers from conda-forge

check-terraform: build $(VENV)/test.done ## Check and validate the Terraform, and compare the stack module with the template
	$(WITH_TERRAFORM) $(TERRAFORM) fmt -check -diff -recursive terraform examples tests prove
	$(WITH_TERRAFORM) $(PYTHON) -m pytest tests/terraform/quick --binary=$(TARGET)/debug/targetsync

test-terraform: build $(VENV)/test.done ## Apply the modules, the examples and the migration, and count dropped requests
	$(WITH_TERRAFORM) $(PYTHON) -m pytest tests/terraform --binary=$(TARGET)/debug/targetsync

test-deployed: build $(VENV)/test.done .tools/ministack.done ## Deploy the template and the module on MiniStack, with IAM enforced
	@# Side by side, since each mostly waits.
	printf '%s\n' template module | $(WITH_TERRAFORM) xargs -P 2 -I WAY env $(PYTHON) -m pytest tests/deployed -k WAY \
	  --binary=$(TARGET)/debug/targetsync

dist: .tools/package.done ## Write dist/: the function's zips, the Terraform modules, templates and the command line
	$(PACKAGING) python scripts/dist.py

test-dist: dist $(VENV)/test.done .tools/emulator.done ## Run the zips of dist/, and apply the README from its archive
	for zip in dist/*-lambda-*.zip; do $(PYTHON) -m pytest tests/e2e/test_function.py tests/package --binary=$$zip || exit; done
	$(WITH_TERRAFORM) $(PYTHON) -m pytest tests/terraform/test_readme.py \
	  --binary=$$(ls dist/*-linux-x86_64.zip) --archive=$$(ls dist/*-terraform.zip)

package: .tools/package.done ## Build .aws-sam/build for `sam deploy` (ARCH=arm64 for Graviton)
	$(PACKAGING) sam build --parameter-overrides Architecture=$(ARCH)

deploy: .tools/package.done ## Build, and deploy or upgrade the stack (STACK=NAME, SET='DryRun=true ...')
	$(PACKAGING) python scripts/deploy.py --stack-name $(STACK) $(SET)

prove: dist ## Prove an install with traffic, in your AWS account (NLB=1, YES=1)
	@$(PROVE) $(call switch,NLB,--nlb) $(call switch,YES,--yes)

prove-clean: .tools/package.done ## Destroy what a killed proof has left
	@$(PROVE) --clean

test-prove: build $(VENV)/test.done .tools/emulator.done ## Run whole proofs on the emulators, sound and broken
	$(WITH_TERRAFORM) $(PYTHON) -m pytest tests/proofs --binary=$(TARGET)/debug/targetsync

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

# MiniStack pins another botocore than moto does.
.tools/ministack.done: tests/requirements/ministack.txt
	python3 -m venv .tools/ministack
	.tools/ministack/bin/pip install --quiet -r $<
	touch $@

# The Runtime Interface Emulator ships inside SAM's wheel.
.tools/emulator.done: tests/requirements/package.txt | $(VENV)/test.done
	$(VENV)/bin/pip install --quiet --no-deps --no-compile --upgrade --target .tools/emulator $$(grep aws-sam-cli $<)
	chmod +x .tools/emulator/samcli/local/rapid/aws-lambda-rie-*
	touch $@

.tools/terraform.done:
	$(CONDA) $(TERRAFORM_TOOLS) terraform=1.15.5 opentofu=1.11.5 terraform-provider-aws=6.46.0 terraform-provider-time=0.14.0
	touch $@

.tools/linters.done:
	$(CONDA) $(CURDIR)/.tools/linters actionlint=1.7.12 shellcheck=0.11.0
	touch $@
