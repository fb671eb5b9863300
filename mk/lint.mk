# SPDX-License-Identifier: MIT
#
# Formatting and static checks.

.PHONY: format

format:
	$(Q)clang-format -i $(or $(filter %.c %.h,$(FILES)),$(shell git ls-files '*.[ch]'))
