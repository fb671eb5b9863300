#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
exec selftests/verbs/with-soft-roce "$BUILD_DIR/selftests/compat/guest_version" \
	-t verbs_peer_is_refused -t module_is_passed_over
