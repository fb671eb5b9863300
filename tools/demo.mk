# SPDX-License-Identifier: MIT

.PHONY: demo

demo: all $(O)/demo/demo
	$(Q)$(O)/demo/demo

$(O)/demo/demo: private LINK_FLAGS += -Wl,-rpath,'$$ORIGIN/../lib'
$(O)/demo/demo: $(call objects,tools/demo.c) $(O)/lib/libshim.so
	$(link)
