# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Drops the caller's settings for libshim, libfabric, MPI and the fake drivers.
# Only the outermost script or program does, so that a test can give settings to
# what it starts. environment.c does the same for test programs.

if [[ ! ${TEST_KEEP_SETTINGS-} ]]; then
	# SHIM_TEST_* are the tests' own, and have that prefix to reach a guest.
	for setting in "${!SHIM_@}"; do
		[[ $setting == SHIM_TEST_* ]] || unset "$setting"
	done
	unset "${!FI_@}" "${!FAKE_GPU_@}" "${!UCX_@}" \
		"${!OMPI_@}" "${!OPAL_@}" "${!PRTE_@}" "${!PMIX_@}" \
		"${!MPICH_@}" "${!MPIR_@}" "${!HYDRA_@}" "${!PMI_@}"
	export TEST_KEEP_SETTINGS=1
fi
