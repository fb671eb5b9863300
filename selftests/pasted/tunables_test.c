// SPDX-License-Identifier: GPL-2.0
/* What the provider makes of its settings. tunables.c is linked in alone. */
#include <kselftest_harness.h>
#include <rdma/providers/fi_prov.h>

#include "libfabric/provider.h"

struct fi_provider provider = { .name = PROVIDER_NAME };

TEST(values_reach_the_endpoint_in_its_units)
{
	struct tunables got;

	tunables_define();
	ASSERT_EQ(0, tunables_read(&got));
	EXPECT_EQ(0, got.endpoint.connect_timeout_ms);
	EXPECT_EQ(0, got.endpoint.unexpected_bytes);
	EXPECT_EQ(SHIM_ENDPOINT_KEEP_MATCHED, got.endpoint.flags);

	setenv("FI_SHIM_CONNECT_TIMEOUT", "90", 1);
	setenv("FI_SHIM_UNEXPECTED_BYTES", "64M", 1);
	setenv("FI_SHIM_PEERS_MAY_MAP", "yes", 1);
	ASSERT_EQ(0, tunables_read(&got));
	EXPECT_EQ(90000, got.endpoint.connect_timeout_ms);
	EXPECT_EQ(64 << 20, got.endpoint.unexpected_bytes);
	EXPECT_EQ(SHIM_ENDPOINT_KEEP_MATCHED | SHIM_ENDPOINT_PEERS_MAY_MAP,
		  got.endpoint.flags);
}

TEST_HARNESS_MAIN
