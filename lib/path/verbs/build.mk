# SPDX-License-Identifier: MIT
#
# The verbs path is built when the header of rdma-core 35 or later is found,
# unless WITHOUT names verbs.

HAVE_VERBS := $(if $(filter verbs,$(WITHOUT)),,$(shell \
	printf '\043include <infiniband/verbs.h>\n' | $(CC) $(CPPFLAGS) -E -x c - 2>/dev/null | \
	grep -q ibv_is_fork_initialized && echo 1))

ifeq ($(HAVE_VERBS),1)
LIB_CPPFLAGS += -DHAVE_VERBS
else
LIB_SRCS := $(filter-out lib/path/verbs/%,$(LIB_SRCS))
endif
