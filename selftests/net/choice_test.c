// SPDX-License-Identifier: GPL-2.0
/* Which addresses a list chooses, and in what order. */
#include <kselftest_harness.h>

#include "net/hosts.h"
#include "net/raw.h"
#include "pasted/wrappings.h"
#include "path/inet/iface.h"

#define LISTING_SIZE 512
#define LINK(name)                                                     \
	"link add " name " type veth peer name " name "p\n"            \
	"link set " name "p addrgenmode none\nlink set " name "p up\n" \
	"link set " name " addrgenmode none\nlink set " name " up\n"

static void ip_batch(const char *commands)
{
	FILE *ip = popen("PATH=$PATH:/usr/sbin:/sbin ip -batch -",
			 "w"); /* NOLINT(cert-env33-c) */

	MUST(ip && fputs(commands, ip) >= 0 && !pclose(ip));
}

static int append(const struct shim_iface *iface, void *arg)
{
	char *text = arg;
	const size_t used = strlen(text);

	MUST(*iface->reason);
	snprintf(text + used, LISTING_SIZE - used, "%s%s", used ? " " : "",
		 iface->address);
	return 0;
}

/* Gives the addresses or the error, and checks that an endpoint agrees. */
static const char *chosen(const char *list)
{
	static char text[LISTING_SIZE];
	char ip[INET6_ADDRSTRLEN];
	struct shim_context *ctx;
	struct address address;
	struct in6_addr bound;
	struct node node;
	int err;

	*text = '\0';
	MUST(!shim_context_open(NULL, &ctx));
	err = shim_list_ifaces(ctx, list, append, text);
	if (err)
		snprintf(text, sizeof(text), "%s", shim_last_error());
	MUST(!shim_context_close(ctx));
	MUST(err == node_try_open(&node, (struct shim_endpoint_opts){
						 .paths = SHIM_PATH_TCP,
						 .iface = list }));
	if (err)
		return text;
	address = address_of(node_address(&node));
	memcpy(&bound, address.ip, sizeof(bound));
	MUST(strstr(text, inet_ip_text(&bound, ip)) == text);
	node_close(&node);
	return text;
}

FIXTURE(host){};

FIXTURE_SETUP(host)
{
	if (!host_isolate())
		SKIP(return, NO_NAMESPACES);
	ip_batch("link set lo up\n" LINK("eth0") LINK("ib0") LINK("ib1"));
}

FIXTURE_TEARDOWN(host)
{
}

static void add_addresses(void)
{
	ip_batch("address add 10.1.0.1/24 dev eth0\n"
		 "address add 10.2.0.1/24 dev ib0\n"
		 "address add 10.3.0.1/24 dev ib1 label ib1:a\n"
		 "address add fd00::1/64 dev ib1 nodad\n"
		 "address add fe80::7/64 dev ib0 nodad\n"
		 "address add fe80::7/64 dev ib1 nodad\n");
}

TEST_F(host, takes_lists_as_they_are_written)
{
	static const char *const cases[][2] = {
		{ "ib*", "10.2.0.1 10.3.0.1 fd00::1" },
		{ "ib0,eth0", "10.2.0.1 10.1.0.1" },
		{ "absent0, eth0 ;ib0,", "10.1.0.1 10.2.0.1" },
		{ "ib0\r\neth0", "10.2.0.1 10.1.0.1" },
		{ "ib0\u00a0eth0", "10.2.0.1 10.1.0.1" },
		{ "[\"ib0\", \"eth0\"]", "10.2.0.1 10.1.0.1" },
		{ "'ib0','eth0'", "10.2.0.1 10.1.0.1" },
		{ "ib[0,2]", "10.2.0.1" },
		{ "[e]th[!1]", "10.1.0.1" },
		{ "eth0@if7:", "10.1.0.1" },
		{ "ib1:a", "10.3.0.1" },
		{ "10.2.0.0/15", "10.2.0.1 10.3.0.1" },
		{ "10.2.0.77/24", "10.2.0.1" },
		{ "10.3.*", "10.3.0.1" },
		{ "::/0", "fd00::1 ::1" },
		{ "[FD00::]/8", "fd00::1" },
		{ "fd00::1,10.3.0.1", "fd00::1 10.3.0.1" },
		{ "fe80::7%ib1", "fe80::7%ib1" },
		{ "[fe80::7%ib0]", "fe80::7%ib0" },
		{ "fe80::%ib1/64", "fe80::7%ib1" },
		{ "10.0.0.0/8,^ib?", "10.1.0.1" },
		{ "^10.3.0.0/24,ib*", "10.2.0.1 fd00::1" },
		{ "^ ib*, !lo", "10.1.0.1" },
		{ "^ib*", "10.1.0.1 127.0.0.1 ::1" },
	};

	add_addresses();
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		EXPECT_STREQ(cases[i][1], chosen(cases[i][0]))
		TH_LOG("the list is %s", cases[i][0]);
		EXPECT_STREQ(cases[i][1],
			     chosen(wrapped(i % WRAPPINGS, cases[i][0])));
	}
}

TEST_F(host, names_the_entry_at_fault)
{
	static const char *const cases[][2] = {
		{ "eth0,10.2.0.0/33", "\"10.2.0.0/33\" needs a prefix length" },
		{ "eth0,^fd00::/x", "\"fd00::/x\" needs a prefix length" },
		{ "eth0,10.2.0", "\"10.2.0\" is not an IP address" },
		{ "10.2.0.1:5000,eth0", "\"10.2.0.1:5000\" is not an IP" },
		{ "eth0,fe80::7%", "\"fe80::7%\" has no interface" },
		{ "eth0,ib[0", "\"ib[0\" has a [ with no ]" },
		{ "eth0 # ib0", "\"#\" has a stray" },
		{ "eth0,$IFACE", "\"$IFACE\" has a stray" },
		{ "eth0^ib0", "\"eth0^ib0\" has a stray" },
		{ "eth0,node1.example.org", "\"node1.example.org\" is no" },
		{ "^,eth0", "\"^\" has nothing" },
		{ ",", "has no entry" },
		{ "eth*,^eth0", "fits \"eth*,^eth0\"" },
	};
	char list[2048] = "";

	add_addresses();
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const char *text = chosen(cases[i][0]);

		EXPECT_SAYS(cases[i][1], text);
		EXPECT_SAYS("eth0 (10.1.0.1)", text);
	}
	for (size_t i = 0; i < IFACE_ENTRIES_MAX; i++)
		memcpy(list + 5 * i, "eth0,", 6);
	EXPECT_STREQ("10.1.0.1", chosen(list));
	list[strlen(list)] = 'x';
	EXPECT_SAYS("over 64 entries", chosen(list));
	memset(list, 'x', sizeof(list) - 1);
	EXPECT_SAYS("over 1023 bytes", chosen(list));
}

TEST_F(host, ranks_an_interfaces_addresses_by_scope_and_state)
{
	host_run("echo 99 >/proc/sys/net/ipv6/conf/eth0/dad_transmits");
	ip_batch("address add fd00::9/64 dev eth0\n");
	EXPECT_SAYS("fd00::9, still tentative", chosen("eth0"));
	ip_batch("address add fe80::7/64 dev eth0 nodad\n");
	EXPECT_STREQ("fe80::7%eth0", chosen("eth0"));
	ip_batch("address add 169.254.7.7/16 dev eth0\n"
		 "address add 10.7.0.1/32 dev eth0\n"
		 "address add fd00::1/64 dev eth0 nodad\n"
		 "address add fd00::2/64 dev eth0 nodad preferred_lft 0\n");
	EXPECT_STREQ("fd00::1 fd00::2 10.7.0.1 169.254.7.7", chosen("eth0"));
	ip_batch("address add 10.1.0.1/24 dev eth0\n"
		 "address add 10.2.0.1/24 dev eth0\n"
		 "route add default via 10.2.0.254\n");
	EXPECT_STREQ("10.2.0.1 10.1.0.1", chosen("10.0.0.0/14"));
}

TEST_F(host, puts_a_temporary_address_last)
{
	const char *text;

	host_run(
		"cd /proc/sys/net/ipv6/conf/eth0 && echo 2 >use_tempaddr && echo 0 >accept_dad");
	ip_batch("address add 2001:db8::1/64 dev eth0 nodad mngtmpaddr\n");
	host_run(
		"while ip address show eth0 | grep -q tentative; do sleep 0.02; done");
	text = chosen("eth0");
	EXPECT_EQ(text, strstr(text, "2001:db8::1 2001:db8:"));
}

TEST_F(host, ranks_interfaces_by_route_and_carrier)
{
	ip_batch("link add a0 type bridge\nlink set eth0p master a0\n"
		 "link set a0 addrgenmode none\nlink set a0 up\n"
		 "address add 172.17.0.1/16 dev a0\n"
		 "address add 169.254.7.7/16 dev eth0\n"
		 "address add 10.2.0.1/24 dev ib0\n"
		 "address add fd00::1/64 dev ib1 nodad\n");
	host_run(
		"until ip link show a0 | grep -q LOWER_UP; do sleep 0.02; done");
	EXPECT_STREQ("10.2.0.1 fd00::1 172.17.0.1 169.254.7.7", chosen("^lo"));
	EXPECT_STREQ("10.2.0.1 169.254.7.7", chosen("eth0,ib0"));
	ip_batch("route add default via fd00::fe\n");
	EXPECT_STREQ("fd00::1 10.2.0.1", chosen("ib?"));
	ip_batch("link set ib1p down\n");
	EXPECT_STREQ("10.2.0.1", chosen("ib1,ib0"));
	EXPECT_STREQ("fd00::1", chosen("ib1"));

	ip_batch("address add 10.1.0.1/24 dev eth0\n"
		 "route add default via 10.1.0.254 metric 200\n"
		 "route add default via 10.2.0.254 metric 100\n");
	EXPECT_STREQ("10.2.0.1 10.1.0.1", chosen("10.0.0.0/8"));
}

TEST_HARNESS_MAIN
