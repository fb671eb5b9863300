# SPDX-License-Identifier: GPL-2.0

VERBS_PROGRAMS := $(addprefix $(O)/selftests/verbs/,link_test registration_test rdma_test \
	delivery_test unplug_test region_test)
# The messaging suite, built again for this path.
VERBS_SUITE := $(MSG_SUITE:%=$(O)/selftests/verbs/msg_%_test)

NATIVE_TESTS += verbs/absent_test verbs/late_frames_test
GUEST_TESTS += $(patsubst selftests/%,%,$(wildcard selftests/verbs/*_test.sh))

# Only guests run these, each through a script.
guest-tests: $(VERBS_PROGRAMS) $(VERBS_SUITE)

$(VERBS_PROGRAMS): $(call objects,$(addprefix selftests/verbs/,far.c pair.c spy.c))
$(VERBS_PROGRAMS): private LINK_FLAGS += -Wl,--wrap=dlsym
$(O)/selftests/verbs/link_test: private LINK_FLAGS += -Wl,--wrap=inet_send

$(O)/obj/selftests/verbs/msg_%.o: selftests/msg/%.c $(FLAGS_STAMP) | $(HARNESS)
	$(call show,CC)
	@mkdir -p $(@D)
	$(Q)$(COMPILE) -DRIG_VERBS -MMD -MP -c -o $@ $<

$(VERBS_SUITE): $(O)/%: $(O)/obj/%.o $(call objects,selftests/msg/rig.c) $(COMMON_LIB) \
		$(INTERNAL_LIB)
	$(link)

$(O)/selftests/verbs/late_frames_test: $(call objects,selftests/msg/rig.c)
$(O)/selftests/verbs/late_frames_test: private LINK_FLAGS += \
	-Wl,--wrap=request_find,--wrap=sink_grant

guest-tests: $(O)/selftests/verbs/rails_test
$(O)/selftests/verbs/rails_test: $(call objects,selftests/net/node.c selftests/net/hosts.c)
