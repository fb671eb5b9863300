// SPDX-License-Identifier: GPL-2.0
/* Lets a Python test queue a kernel on the fake CUDA driver. */
#include "fake/fake.h"

static struct fake_kernel kernel;

void launch(void *stream, void *dst, const void *src, size_t len)
{
	kernel = (struct fake_kernel){ .dst = dst, .src = src, .len = len };
	fake_gpu_load(SHIM_MEM_CUDA)->launch(stream, &kernel);
}

void release(void)
{
	fake_gpu_load(SHIM_MEM_CUDA)->release(&kernel);
}
