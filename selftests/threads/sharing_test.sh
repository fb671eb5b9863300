#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# sharing.c, with the test and the whole library under ThreadSanitizer.

# shellcheck source=selftests/threads/tsan.sh
. selftests/threads/tsan.sh

# The guests run the cases that need vgem or the module, and only those.
if [[ ${HMEM_SHIM_KO-} ]]; then
	set -- -t threads_share_a_drm_device -v module
else
	set -- -T threads_share_a_drm_device
fi
exec_under_tsan "$BUILD_DIR/selftests/threads/sharing" "$@"
