// SPDX-License-Identifier: GPL-2.0
/* Prints whether each kind of memory works, for build_test.sh. */
#include <shim/shim.h>
#include <stdio.h>

int main(void)
{
	struct shim_support support = { .struct_size = sizeof(support) };
	struct shim_context *ctx;

	if (shim_context_open(NULL, &ctx))
		return 1;
	for (int kind = SHIM_MEM_HOST; shim_mem_kind_name(kind); kind++) {
		if (shim_mem_kind_support(ctx, kind, &support))
			return 1;
		printf("%s: %s\n", shim_mem_kind_name(kind), support.detail);
	}
	return !!shim_context_close(ctx);
}
