# SPDX-License-Identifier: MIT
#
# libshim-fi.so, the libfabric provider. It holds its own copy of libshim, so
# that FI_PROVIDER_PATH alone finds it all, and so that link-time optimisation
# reaches from libfabric's calls down to the rings. WITHOUT=fabric leaves it out.

HAVE_FABRIC := $(call backend,fabric,rdma/providers/fi_prov.h,\
	FI_MAJOR_VERSION * 100 + FI_MINOR_VERSION >= 117)
PROVIDER := $(if $(HAVE_FABRIC),$(O)/lib/libshim-fi.so)
PROVIDER_MAP := adapters/libfabric/provider.map

# The peer API needs the headers of libfabric 2: the system's, or else those of
# tools/fetch-fabric. The result still loads in the system's libfabric.
FABRIC_INCLUDE ?= $(if $(call backend,fabric,rdma/fabric.h,FI_MAJOR_VERSION >= 2),,\
	$(wildcard $(CACHE)/libfabric-2/include))

# libfabric fixes the signatures.
PROVIDER_CFLAGS := -Wno-unused-parameter -Wno-deprecated-declarations \
	$(addprefix -isystem ,$(FABRIC_INCLUDE))
PROVIDER_STAMP := $(call stamp,provider,$(PROVIDER_CFLAGS))

# LTO= turns it off. Builds that only check the code reuse libshim's objects.
ifeq ($(origin LTO),undefined)
LTO := $(if $(PROVIDER),$(if $(filter 1,$(SANITIZE) $(LINT)),,$(shell mkdir -p $(O)/obj; \
	echo 'int probe;' | $(CC) -flto=auto -shared -x c - -o $(O)/obj/lto-probe.$$$$ \
	2>/dev/null && echo -flto=auto; rm -f $(O)/obj/lto-probe.$$$$)))
endif

# $(call provider_build,FILE,FOLDER,FLAGS): links FILE from objects of its own,
# kept in $(O)/obj/FOLDER and compiled with FLAGS
define provider_build
$$(O)/obj/$(2)/%.o: %.c $$(FLAGS_STAMP) $$(PROVIDER_STAMP)
	$$(call show,CC)
	@mkdir -p $$(@D)
	$$(Q)$$(COMPILE) $$(LIB_CPPFLAGS) $$(LIB_CFLAGS) $$(PROVIDER_CFLAGS) $(3) -MMD -MP -c -o $$@ $$<

$(1): private LINK_FLAGS += $(3)
$(call provider_link,$(1),$(patsubst %.c,$(O)/obj/$(2)/%.o,$(PROVIDER_SRCS) $(LIB_SRCS)))
endef

# libfabric unloads providers, but libshim's fork handlers cannot be removed.
define provider_link
$(1): private LINK_FLAGS += -shared -Wl,-z,nodelete -Wl,--version-script=$$(PROVIDER_MAP)
$(1): private LINK_LIBS += -lfabric
$(1): $(2) $$(PROVIDER_MAP) $$(SOURCES_STAMP)
	$$(link)
endef

$(O)/obj/adapters/libfabric/%.o: private OBJ_FLAGS += $(LIB_CFLAGS) $(PROVIDER_CFLAGS)
$(call objects,$(PROVIDER_SRCS)): $(PROVIDER_STAMP)

ifeq ($(PROVIDER),)
.PHONY: no-provider
all: no-provider
no-provider:
	$(if $(filter fabric,$(WITHOUT)),,@echo 'libshim-fi.so is left out: it needs the headers' \
		'of libfabric 1.17 or later (libfabric-dev)')
else
all: $(PROVIDER)
$(PROVIDER): private LINK_FLAGS += $(if $(SANITIZE),,-Wl,-z,defs)
ifeq ($(LTO),)
$(eval $(call provider_link,$(PROVIDER),$(call objects,$(PROVIDER_SRCS)) $(LIB_OBJS)))
else
$(eval $(call provider_build,$(PROVIDER),lto,$(LTO)))
endif
endif
