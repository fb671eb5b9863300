# SPDX-License-Identifier: MIT
#
# How any C file becomes $(O)/obj/PATH.o, and how objects are linked.

ifeq ($(WERROR),1)
SHIM_CFLAGS += -Werror
endif

ifeq ($(SANITIZE),1)
SHIM_CFLAGS += -fsanitize=address,undefined -fno-sanitize-recover=all \
	-fno-omit-frame-pointer
endif

Q := $(if $(filter 1,$(V)),,@)

ifneq ($(filter 1,$(V) $(LINT))$(findstring s,$(firstword -$(MAKEFLAGS))),)
show = @:
else
show = @printf '  %-4s %s\n' $(1) $@
endif

# $(call objects,SOURCES)
objects = $(patsubst %.c,$(O)/obj/%.o,$(1))

# $(call stamp,NAME,TEXT): a file that changes only when TEXT does
stamp = $(O)/obj/$(1).stamp$(shell mkdir -p $(O)/obj; \
	text='$(subst ','\'',$(strip $(2)))'; file=$(O)/obj/$(1).stamp; \
	[ -e $$file ] && [ "$$text" = "$$(cat $$file)" ] || printf '%s\n' "$$text" >$$file)

# OBJ_FLAGS and LINK_FLAGS are set per target.
COMPILE_FLAGS = $(SHIM_CPPFLAGS) $(SHIM_CFLAGS) $(OBJ_FLAGS) $(CPPFLAGS) $(CFLAGS)
COMPILE = $(CC) $(COMPILE_FLAGS)
LINK = $(CC) $(SHIM_CFLAGS) $(CFLAGS) $(LDFLAGS) -Wl,--as-needed

FLAGS_STAMP := $(call stamp,flags,$(COMPILE) $(LIB_CPPFLAGS) $(LIB_CFLAGS) $(LINK) $(LDLIBS))

compile = $(Q)$(COMPILE) -MMD -MP -c -o $@ $<

# Before glibc 2.34, dlopen was in a library of its own.
define link
	$(call show,LD)
	@mkdir -p $(@D)
	$(Q)$(LINK) $(LINK_FLAGS) -o $@ $(filter %.o,$^) $(filter %.a %.so,$^) \
		$(LINK_LIBS) -ldl $(LDLIBS)
endef

define archive
	$(call show,AR)
	@mkdir -p $(@D)
	$(Q)rm -f $@ && $(AR) qcs $@ $(filter %.o,$^)
endef

$(O)/obj/%.o: %.c $(FLAGS_STAMP)
	$(call show,CC)
	@mkdir -p $(@D)
	$(compile)

# "make clean all" removes the stamps after they were written.
$(O)/obj/%.stamp: ;
