# SPDX-License-Identifier: GPL-2.0

# Users' programs are not linked with the sanitizers.
ifneq ($(SANITIZE),1)
NATIVE_TESTS += docs/examples_test.sh
endif
