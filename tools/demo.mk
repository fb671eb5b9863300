# SPDX-License-Identifier: MIT

.PHONY: demo

# Without the caller's settings. The program obeys them when it is run by itself.
demo: all $(O)/demo/demo
	$(Q)env $(addprefix -u ,$(filter SHIM_%,$(.VARIABLES))) $(O)/demo/demo

$(O)/demo/demo: private LINK_FLAGS += -Wl,-rpath,'$$ORIGIN/../lib'
$(O)/demo/demo: $(call objects,tools/demo.c) $(O)/lib/libshim.so
	$(link)
