# SPDX-License-Identifier: GPL-2.0

ifeq ($(SANITIZE),)
NATIVE_TESTS += lint/structure_test.sh
endif
