#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
exec selftests/verbs/with-soft-roce "$BUILD_DIR/selftests/verbs/region_test"
