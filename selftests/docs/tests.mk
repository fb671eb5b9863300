# SPDX-License-Identifier: GPL-2.0

# Users' programs are not linked with the sanitizers.
ifneq ($(SANITIZE),1)
NATIVE_TESTS += docs/examples_test.sh
NATIVE_TESTS += docs/manual_test.sh
native-tests: man
endif
