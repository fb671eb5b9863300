// SPDX-License-Identifier: GPL-2.0
/* Where an endpoint listens, and where it connects. */
#include <kselftest_harness.h>
#include <sys/syscall.h>

#include "common/syscalls.h"
#include "net/hosts.h"
#include "net/raw.h"
#include "path/inet/inet.h"

static const char *ip_of(const struct node *node)
{
	const struct address address = address_of(node_address(node));
	static char text[INET6_ADDRSTRLEN];
	struct in6_addr ip;

	memcpy(&ip, address.ip, sizeof(ip));
	return inet_ip_text(&ip, text);
}

FIXTURE(choice){};

FIXTURE_VARIANT(choice)
{
	const char *prefix, *iface, *ip;
};

#define CHOICE(name, ...)                 \
	FIXTURE_VARIANT_ADD(choice, name) \
	{                                 \
		__VA_ARGS__               \
	}

CHOICE(unset, "192.0.2.", NULL, "127.0.0.1");
CHOICE(loopback_by_name, "192.0.2.", "lo", "127.0.0.1");
CHOICE(loopback_ipv6, "192.0.2.", "::1", "::1");
CHOICE(ipv4_by_name, "192.0.2.", WIRE, "192.0.2.1");
CHOICE(ipv4, "192.0.2.", "192.0.2.1", "192.0.2.1");
CHOICE(pasted, "192.0.2.", " \"" WIRE "\"\r\n", "192.0.2.1");
CHOICE(ipv6_by_name, "2001:db8::", WIRE, "2001:db8::1");
CHOICE(ipv6, "2001:db8::", "2001:DB8:0::1", "2001:db8::1");
CHOICE(ipv6_in_brackets, "2001:db8::", "[2001:db8::1]", "2001:db8::1");
CHOICE(link_local, "fe80::", "fe80::1%" WIRE, "fe80::1");

FIXTURE_SETUP(choice)
{
	if (!hosts_make(variant->prefix))
		SKIP(return, NO_NAMESPACES);
}

FIXTURE_TEARDOWN(choice)
{
}

TEST_F(choice, listens_there_and_is_reached)
{
	struct node a, b;

	if (variant->iface)
		setenv("SHIM_TCP_IFACE", variant->iface, 1);
	a = node_open_tcp(NULL);
	EXPECT_STREQ(variant->ip, ip_of(&a));
	host_run("test $(ss -Hltn src '[%s]' | wc -l) = 1", variant->ip);
	host_run("test $(ss -Hltn | wc -l) = 1");

	/* The option goes before the setting. */
	if (strcmp(variant->ip, "127.0.0.1") != 0 &&
	    strcmp(variant->ip, "::1") != 0)
		host_enter(1);
	b = node_open_tcp(WIRE);
	node_pair(&a, &b);
	node_transfer(&b, &a, MIB);
	node_transfer(&a, &b, 8);
	node_close(&a);
	node_close(&b);
}

TEST(a_wrong_interface_is_refused_with_the_usable_ones)
{
	static const char *const wrong[] = {
		"eth9",	     "192.0.2.2", "0.0.0.0", "::", "224.0.0.1",
		"localhost", "wire:1",	  "[]",	     "%",  "192.0.2.1%lo",
	};
	struct node node;

	if (!hosts_make("192.0.2."))
		SKIP(return, NO_NAMESPACES);
	for (size_t i = 0; i < ARRAY_SIZE(wrong); i++) {
		const struct shim_endpoint_opts opts = { .iface = wrong[i] };

		ASSERT_EQ(-EINVAL, node_try_open(&node, opts));
		EXPECT_SAYS(wrong[i], shim_last_error());
		EXPECT_SAYS("lo (127.0.0.1)", shim_last_error());
		EXPECT_SAYS("wire (192.0.2.1)", shim_last_error());
	}
}

#define LISTING_SIZE 256

static int append_iface(const struct shim_iface *iface, void *arg)
{
	char *text = arg;
	const size_t used = strlen(text);

	MUST(iface->struct_size == sizeof(*iface));
	snprintf(text + used, LISTING_SIZE - used, "%s=%s%s ", iface->name,
		 iface->address, iface->score ? "+" : "");
	return 0;
}

/* "NAME=ADDRESS " for each, with a "+" if it has a score; or the errno. */
static const char *listing(const char *filter)
{
	static char text[LISTING_SIZE];
	struct shim_context *ctx;
	int err;

	*text = '\0';
	MUST(!shim_context_open(NULL, &ctx));
	err = shim_list_ifaces(ctx, filter, append_iface, text);
	MUST(!shim_context_close(ctx));
	return err ? strerrorname_np(-err) : text;
}

static int count_and_stop(const struct shim_iface *iface, void *arg)
{
	(void)iface;
	++*(int *)arg;
	return 7;
}

TEST(the_listing_has_the_usable_addresses_best_first)
{
	struct shim_context *ctx;
	int calls = 0;

	if (!hosts_make("2001:db8::"))
		SKIP(return, NO_NAMESPACES);
	host_run("ip address add 192.0.2.1/24 dev " WIRE
		 " && ip address add fe80::9/64 dev " WIRE " nodad"
		 " && ip link add unplugged type veth peer name down"
		 " && ip address add 10.1.0.1/24 dev unplugged"
		 " && ip address add 10.2.0.1/24 dev down"
		 " && ip link set unplugged up");
	host_run("until ip link show " WIRE
		 " | grep -q 'state UP'; do sleep 0.05; done");

	EXPECT_STREQ("wire=192.0.2.1+ wire=2001:db8::1+ lo=127.0.0.1 lo=::1 ",
		     listing(NULL));
	EXPECT_STREQ("wire=2001:db8::1+ ", listing("[2001:DB8::1]"));
	EXPECT_STREQ("EINVAL", listing("down"));
	EXPECT_SAYS("wire (192.0.2.1), wire (2001:db8::1)", shim_last_error());

	setenv("SHIM_TCP_IFACE", "lo", 1);
	EXPECT_STREQ("lo=127.0.0.1 lo=::1 ", listing(NULL));
	EXPECT_STREQ("wire=192.0.2.1+ wire=2001:db8::1+ ", listing(WIRE));

	ASSERT_EQ(0, shim_context_open(NULL, &ctx));
	EXPECT_EQ(7, shim_list_ifaces(ctx, NULL, count_and_stop, &calls));
	EXPECT_EQ(1, calls);
	EXPECT_EQ(-EINVAL, shim_list_ifaces(ctx, NULL, NULL, NULL));
	EXPECT_EQ(0, shim_context_close(ctx));
}

TEST(the_listing_is_empty_without_a_network)
{
	if (!host_isolate())
		SKIP(return, NO_NAMESPACES);
	EXPECT_STREQ("", listing(NULL));
	EXPECT_STREQ("EINVAL", listing("lo"));
}

TEST(a_forbidden_listing_trusts_only_an_address)
{
	test_deny_syscall(SYS_socket, EACCES);
	EXPECT_STREQ("EPERM", listing(NULL));
	EXPECT_STREQ("EINVAL", listing("lo"));
	EXPECT_SAYS("set SHIM_TCP_IFACE to an IP address", shim_last_error());
	EXPECT_STREQ("=192.0.2.1 ", listing("192.0.2.1"));
}

TEST(a_chosen_port_is_exclusive_and_free_again_at_once)
{
	const struct shim_endpoint_opts opts = { .paths = SHIM_PATH_TCP,
						 .port = 7471 };
	struct node a, b;

	if (!hosts_make("192.0.2."))
		SKIP(return, NO_NAMESPACES);
	for (int run = 0; run < 2; run++) {
		a = node_open(opts);
		host_run("test $(ss -Hltn sport = 7471 | wc -l) = 1");
		ASSERT_EQ(-EADDRINUSE, node_try_open(&b, opts));
		EXPECT_SAYS("127.0.0.1 port 7471", shim_last_error());

		b = node_open_tcp(NULL);
		node_pair(&a, &b);
		node_transfer(&b, &a, 8);
		node_close(&a);
		node_close(&b);
	}
}

static void expect_only_shm(struct __test_metadata *_metadata, const char *why)
{
	const struct shim_endpoint_opts tcp = { .paths = SHIM_PATH_TCP };
	struct shim_support support = { .struct_size = sizeof(support) };
	struct node node;

	ASSERT_EQ(-ENETUNREACH, node_try_open(&node, tcp));
	EXPECT_SAYS(why, shim_last_error());

	node = node_open((struct shim_endpoint_opts){});
	EXPECT_EQ(SHIM_PATH_SHM, address_of(node_address(&node)).paths);
	ASSERT_EQ(0, shim_path_support(node.ctx, SHIM_PATH_TCP, &support));
	EXPECT_EQ(ENODEV, support.error);
	EXPECT_SAYS(why, support.detail);
	node_close(&node);
}

TEST(a_path_that_is_left_out_has_the_error_of_such_a_route)
{
	struct shim_support support = { .struct_size = sizeof(support) };
	struct shim_context *ctx;

	setenv("SHIM_PATH", "shm", 1);
	ASSERT_EQ(0, shim_context_open(NULL, &ctx));
	ASSERT_EQ(0, shim_path_support(ctx, SHIM_PATH_TCP, &support));
	EXPECT_EQ(EOPNOTSUPP, support.error);
	EXPECT_EQ(0, shim_context_close(ctx));
}

TEST(without_a_network_shm_is_left)
{
	if (!host_isolate())
		SKIP(return, NO_NAMESPACES);
	expect_only_shm(_metadata, "no network interface is up");
}

TEST(where_tcp_is_forbidden_shm_is_left)
{
	test_deny_syscall(SYS_setsockopt, EPERM);
	expect_only_shm(_metadata, "Operation not permitted");
}

/* Something else listens on the same port of our own loopback. */
static void expect_not_contacted(struct __test_metadata *_metadata,
				 struct address address)
{
	const int bystander = raw_listen(&address);
	const struct shim_address bytes = bytes_of(&address);
	struct node node = node_open((struct shim_endpoint_opts){});
	struct shim_peer_info info;

	node_add(&node, &bytes);
	EXPECT_EQ(-EHOSTUNREACH, shim_send(node.ep, node.peer, "", 1, NULL));
	info = node_query(&node, node.peer);
	EXPECT_SAYS("set SHIM_TCP_IFACE", info.reason);
	EXPECT_FALSE(raw_readable(bystander));
	node_close(&node);
}

TEST(the_loopback_of_another_host_is_never_contacted)
{
	struct node far = node_open_tcp(NULL);
	struct address address = address_of(node_address(&far));

	address.host[0] ^= 1;
	expect_not_contacted(_metadata, address);
	node_close(&far);
}

TEST(the_loopback_of_another_namespace_is_never_contacted)
{
	struct node far;

	if (!hosts_make("192.0.2."))
		SKIP(return, NO_NAMESPACES);
	far = node_open((struct shim_endpoint_opts){});
	host_enter(1);
	expect_not_contacted(_metadata, address_of(node_address(&far)));
	node_close(&far);
}

TEST_HARNESS_MAIN
