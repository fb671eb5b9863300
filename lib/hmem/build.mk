# SPDX-License-Identifier: MIT
#
# A backend is built when its header is found. WITHOUT="cuda ze rocr drm" leaves
# some out all the same. CUDA_HOME and ROCM_PATH name toolkits in other places.

CUDA_INCLUDE := $(patsubst %/cuda.h,%,$(firstword $(wildcard $(addsuffix /include/cuda.h,\
	$(CUDA_HOME) $(CUDA_PATH) /usr/local/cuda /opt/cuda /usr $(CACHE)/cuda))))
ROCR_INCLUDE := $(wildcard $(or $(ROCM_PATH),/opt/rocm)/include)
DRM_INCLUDE := $(firstword $(wildcard /usr/local/include/libdrm /usr/include/libdrm))

VENDOR_CPPFLAGS := $(addprefix -isystem ,\
	$(filter-out /usr/include,$(CUDA_INCLUDE) $(ROCR_INCLUDE) $(DRM_INCLUDE)))

# $(call backend,NAME,HEADER[,CONDITION]): NAME, if HEADER is there and meets CONDITION
backend = $(if $(filter $(1),$(WITHOUT)),,$(shell \
	printf '\043include <%s>\n\043if !(%s)\n\043error\n\043endif\n' '$(2)' '$(or $(3),1)' | \
	$(CC) $(VENDOR_CPPFLAGS) $(CPPFLAGS) -M -x c - >/dev/null 2>&1 && echo $(1)))

BACKENDS := $(call backend,cuda,cuda.h,CUDA_VERSION >= 11070) \
	$(call backend,ze,level_zero/ze_api.h) \
	$(call backend,rocr,hsa/hsa_ext_amd.h,__SIZEOF_POINTER__ == 8) \
	$(call backend,drm,xf86drm.h)

have_cuda := -DHAVE_CUDA
have_ze := -DHAVE_ZE
have_rocr := -DHAVE_ROCR
have_drm := -DHAVE_DRM

LIB_CPPFLAGS += $(VENDOR_CPPFLAGS) $(foreach name,$(BACKENDS),$(have_$(name)))
LIB_SRCS := $(filter-out $(foreach name,$(filter-out $(BACKENDS),cuda ze rocr),\
	lib/hmem/backend/$(name)/%),$(LIB_SRCS))
