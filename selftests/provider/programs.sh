# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# For tests that run other people's programs over the provider.

# Their launchers listen on every address, so where it is allowed, the whole
# test moves to a network of its own.
if [[ ! ${OWN_NETWORK-} ]]; then
	for options in -n -rn; do
		if unshare "$options" ip link set lo up 2>/dev/null; then
			OWN_NETWORK=1 exec unshare "$options" bash "$0" "$@"
		fi
	done
else
	ip link set lo up
fi

. selftests/common/tap.sh

export FI_PROVIDER_PATH=$BUILD_DIR/lib FI_PROVIDER=shim SHIM_TCP_IFACE=lo
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_oob_tcp_if_include=lo PRTE_MCA_prte_if_include=lo HYDRA_IFACE=lo
# There may be more ranks than cores, or other tests on them.
export OMPI_MCA_mpi_yield_when_idle=1 OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

if [[ ! -f $FI_PROVIDER_PATH/libshim-fi.so ]]; then
	echo "Bail out! the provider was not built: install libfabric's headers"
	exit 1
fi

# over PATH COMMAND...
# Runs COMMAND in a new folder. Its output is left in "output", and the
# provider's account of its bytes in "log".
over() {
	cd "${folder:=$(mktemp -d)}" || return
	SHIM_PATH=$1 FI_LOG_LEVEL=info FI_LOG_PROV=shim FI_LOG_SUBSYS=ep_data \
		timeout -k 5 200 "${@:2}" </dev/null >output 2>log || {
		tail -n 30 output log
		return 1
	}
}

# expect_traffic PATH ENDPOINTS BYTES
# At least that many endpoints sent and received, by PATH alone, and together
# they received at least BYTES.
expect_traffic() {
	grep -aoE 'path [a-z]+: sent [0-9]+ bytes, received [0-9]+' log |
		awk -v path="$1:" -v endpoints="$2" -v bytes="$3" '
		{ print }
		$2 != path { stray = 1 }
		$4 > 0 && $7 > 0 { count++; total += $7 }
		END { exit stray || count < endpoints || total < bytes }' ||
		fail "expected $3 bytes between $2 endpoints, by $1"
}
