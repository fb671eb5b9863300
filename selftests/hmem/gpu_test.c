// SPDX-License-Identifier: GPL-2.0
/* The conformance suite, on whatever drivers this machine has. */
#include "hmem/suite/suite.h"

int main(int argc, char **argv)
{
	return suite_main(false, argc, argv);
}
