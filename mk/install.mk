# SPDX-License-Identifier: MIT
#
# Installing, and Debian packages. docs/install.md explains the variables.

PREFIX ?= /usr/local
BINDIR = $(PREFIX)/bin
LIBDIR = $(PREFIX)/lib
INCLUDEDIR = $(PREFIX)/include
DATADIR = $(PREFIX)/share
MANDIR = $(DATADIR)/man
DOCDIR = $(DATADIR)/doc/hmem-shim
UDEVDIR = $(PREFIX)/lib/udev/rules.d

.PHONY: install uninstall install-dkms uninstall-dkms deb

FOLDERS := DESTDIR PREFIX BINDIR LIBDIR INCLUDEDIR DATADIR MANDIR DOCDIR UDEVDIR PROVIDERDIR
INSTALLER = $(foreach name,CC $(FOLDERS),$(name)='$(subst ','\'',$($(name)))') \
	tools/install $@ '$(O)'

# sudo drops the variables and the cache that the build was made with. Building
# again would leave files to root, and backends out.
install: $(if $(and $(SUDO_UID),$(wildcard $(O)/bin/shimctl)),,all)
	$(Q)$(INSTALLER) $(LINK) $(SHIMCTL_OBJS) $(O)/lib/libshim.so -ldl $(LDLIBS)

uninstall install-dkms uninstall-dkms:
	$(Q)$(INSTALLER)

# debhelper hides HOME, and with it the cache.
deb:
	+$(Q)CUDA_HOME='$(CUDA_INCLUDE:/include=)' tools/build-deb '$(O)/deb'
