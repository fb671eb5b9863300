# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash

# exec_under_tsan PROGRAM [ARGUMENT...]: the first report fails it
exec_under_tsan() {
	export TSAN_OPTIONS=halt_on_error=1

	# Older runtimes cannot cope with the address randomisation of newer kernels.
	# A container may forbid turning it off.
	if setarch -R true 2>/dev/null; then
		exec setarch -R "$@"
	fi
	exec "$@"
}
