// SPDX-License-Identifier: GPL-2.0
/* The promises of library_test.c, where the module is loaded. */
#include "sandbox/harness.h"
#include "sandbox/meeting.h"

#define CONTAINER .namespaces = ALL_NAMESPACES, .denials = DENY_AS_DOCKER

WORLD_TEST(with_the_node_share_pages_and_need_a_folder_for_rings, false)
{
	return gives(BOTH(CONTAINER, .node = true, .folder = FOLDER_SHARED),
		     BY(SHIM_ROUTE_MODULE), BY(SHIM_PATH_SHM)) &&
	       gives(BOTH(CONTAINER, .node = true), BY(SHIM_ROUTE_MODULE),
		     SAYS("another network namespace", "SHIM_RUNTIME_DIR"));
}

WORLD_TEST(with_the_node_on_one_side_need_a_folder, false)
{
	const struct promise no_rings = SAYS("SHIM_RUNTIME_DIR");
	struct mix mix = BOTH(CONTAINER);

	mix.owner.node = true;
	if (!gives(mix,
		   SAYS("--device /dev/hmem_shim", "a folder that they share"),
		   no_rings))
		return false;
	mix.owner.folder = FOLDER_SHARED;
	mix.visitor.folder = FOLDER_SHARED;
	return gives(mix, BY(SHIM_ROUTE_SOCKET), BY(SHIM_PATH_SHM));
}

WORLD_TEST(with_mixed_obstacles_do_as_promised, false)
{
	bool good = true;

	for (unsigned int seed = 0; seed < 20; seed++)
		good &= is_as_promised(mix_draw(seed));
	promises_tally("path");
	return good && promises_tally("route") & SHIM_ROUTE_MODULE;
}

TEST_HARNESS_MAIN
