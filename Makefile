# `run` and `test` install what they need first, on Debian or Ubuntu.
.PHONY: run test test-clusters test-fabric test-rdma packages packages-aarch64 test-packages catches manual promise

FARMCTL := $(or $(CARGO_TARGET_DIR),target)/release/farmctl

# Tests this machine's GPUs, or its CPU if it has none, and prints the health report.
run:
	deploy/setup.sh run
	cargo build --release --locked -p farmctl
	@if $(FARMCTL) devices --format json | grep -q '"kind": "gpu"'; \
	then $(FARMCTL) run; \
	else echo "No GPU was found, so this tests the CPU." >&2; $(FARMCTL) run --include-cpu; fi

test:
	flags=$$(deploy/setup.sh test) && cargo test --locked --workspace --no-fail-fast -- $$flags
	HIP_PATH=/usr cargo test --locked --workspace --features gpufarm-kernels/hip-sys --test amd

# Needs root. The daemons get namespaces of their own, so they meet nothing else on this machine.
test-clusters:
	deploy/setup.sh clusters
	cargo test --locked --workspace --features farmctl/cluster-tests --test cluster \
	    --config 'target."cfg(all())".runner = "$(CURDIR)/dev/testkit/in-namespaces.sh"' -- --test-threads=1 --nocapture

NETWORK_TESTS = cargo test --locked --workspace --features farmctl/network-tests --test network \
    --config 'target."cfg(all())".runner = "$(CURDIR)/dev/testkit/$(1)"' -- --test-threads=1 --nocapture

# Needs root. Nodes in network namespaces, with slow, cut and corrupting ports.
test-fabric:
	deploy/setup.sh fabric
	$(call NETWORK_TESTS,in-namespaces.sh) ethernet::

# Real RDMA verbs, on Soft-RoCE under QEMU.
test-rdma:
	$(call NETWORK_TESTS,in-qemu.sh) rdma::

# Plants each kind of fault on one device of a farm, and tabulates what caught it.
catches:
	deploy/setup.sh test >/dev/null
	cargo test --locked --workspace --bench catches -- $(FAULTS)

# Writes the parts of docs/ that are made from the code.
manual:
	REWRITE_MANUAL=1 cargo test --locked --workspace --bin farmctl manual::references

# A .deb, an RPM and a tarball, in target/packages.
packages:
	deploy/packages/build.sh

# The same for Grace nodes, in target/packages-aarch64, which it then tries under qemu-user.
packages-aarch64:
	deploy/packages/build.sh aarch64
	deploy/packages/try-aarch64.sh

# Needs root and Docker.
test-packages: packages
	deploy/setup.sh installs
	cargo test --locked --workspace --features farmctl/package-tests --test packages -- --test-threads=1

# Adds what is new in the .proto files to what may never change, and records the cases' versions.
promise:
	PROMISE=1 cargo test --locked --workspace --test compatibility
	PROMISE=1 cargo test --locked --workspace --test it versions::
