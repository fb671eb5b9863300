#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# thread_test.c, with the test and the whole provider under ThreadSanitizer.

export PROVIDER_DIR=$BUILD_DIR/selftests/provider/tsan
export TSAN_OPTIONS=halt_on_error=1

# Older runtimes cannot cope with the address randomisation of newer kernels.
# A container may forbid turning it off.
if setarch -R true 2>/dev/null; then
	exec setarch -R "$PROVIDER_DIR/threads"
fi
exec "$PROVIDER_DIR/threads"
