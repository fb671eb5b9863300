// SPDX-License-Identifier: GPL-2.0
/* The conformance suite, on the fake drivers. */
#include "hmem/suite/suite.h"

int main(int argc, char **argv)
{
	return suite_main(true, argc, argv);
}
