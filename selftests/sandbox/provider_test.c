// SPDX-License-Identifier: GPL-2.0
/* The promises of library_test.c, for a libfabric program. */
#include <fcntl.h>
#include <poll.h>
#include <shim/endpoint.h>

#include "provider/rig.h"
#include "sandbox/harness.h"
#include "sandbox/mix.h"

#define MESSAGE_SIZE (96 * 1024)

struct report {
	char name[NAME_SIZE];
	bool listens;
	struct outcome path;
};

/* A call that is refused gives its cause only to libfabric's log. */
__attribute__((constructor(102))) static void ask_for_warnings(void)
{
	setenv("FI_LOG_LEVEL", "warn", 1);
	setenv("FI_LOG_PROV", "shim", 1);
}

static int log_pipe[2];

static void capture_log(void)
{
	MUST(!pipe2(log_pipe, O_NONBLOCK));
	stderr = fdopen(log_pipe[1], "w");
	MUST(stderr && !setvbuf(stderr, NULL, _IONBF, 0));
}

static bool succeeds(struct outcome *outcome, ssize_t result)
{
	char log[sizeof(outcome->text)] = "";

	if (read(log_pipe[0], log, sizeof(log) - 1) > 0 && result)
		outcome_fail(outcome, log);
	return !result;
}

static bool open_node(struct node *node, struct outcome *outcome)
{
	const struct setup setup = { .wait = FI_WAIT_FD };

	capture_log();
	if (!access("/dev/infiniband", F_OK))
		setenv("SHIM_PATH", "shm,tcp", 1);
	node_open_domain(node, &setup);
	node->ep = node_new_ep(node, &setup);
	outcome_start(outcome);
	return succeeds(outcome, fi_enable(node->ep));
}

static void run_owner(int sock, void *arg)
{
	struct pollfd test = { sock, POLLIN, 0 };
	static char message[MESSAGE_SIZE];
	struct fi_cq_tagged_entry entry;
	struct report *report = arg;
	size_t len = NAME_SIZE;
	bool received = false;
	struct node node;

	report->listens = open_node(&node, &report->path);
	if (report->listens) {
		MUST(!fi_getname(&node.ep->fid, report->name, &len));
		MUST(!fi_recv(node.ep, message, sizeof(message), NULL,
			      FI_ADDR_UNSPEC, NULL));
	}
	test_send(sock, report, sizeof(*report));
	while (report->listens && !poll(&test, 1, 0))
		received |= fi_cq_sread(node.rx, &entry, 1, NULL, 2) == 1;

	MUST(test_await(sock));
	received |= fi_cq_read(node.rx, &entry, 1) == 1;
	received &= holds(message, sizeof(message), 1);
	test_send(sock, &received, sizeof(received));
	node_close(&node);
}

static void send_message(struct node *node, struct report *report)
{
	static char message[MESSAGE_SIZE];
	const struct fi_msg msg = {
		.msg_iov = &(struct iovec){ message, sizeof(message) },
		.iov_count = 1,
	};
	struct fi_cq_err_entry error = {};
	struct fi_cq_tagged_entry entry;

	fill(message, sizeof(message), 1);
	MUST(fi_av_insert(node->av, report->name, 1, NULL, 0, NULL) == 1);
	if (!succeeds(&report->path,
		      fi_sendmsg(node->ep, &msg,
				 FI_COMPLETION | FI_DELIVERY_COMPLETE)))
		return;
	if (fi_cq_sread(node->tx, &entry, 1, NULL, PATIENCE_MS) == 1) {
		report->path.way = box_has_mapped("hmem-shim-rings") ?
					   SHIM_PATH_SHM :
					   SHIM_PATH_TCP;
		return;
	}
	MUST(fi_cq_readerr(node->tx, &error, 0) == 1 && error.err_data);
	outcome_fail(&report->path, error.err_data);
}

static void run_visitor(int sock, void *arg)
{
	struct report *report = arg;
	struct node node = {};

	if (report->listens && open_node(&node, &report->path))
		send_message(&node, report);
	test_send(sock, report, sizeof(*report));
	node_close(&node);
}

static bool is_as_promised(struct mix mix)
{
	struct test_child owner, visitor;
	struct report report = {};
	bool received;

	owner = box_start(&mix.owner, OWNER, run_owner, &report);
	MUST(test_recv(owner.sock, &report, sizeof(report)));
	visitor = box_start(&mix.visitor, VISITOR, run_visitor, &report);
	MUST(test_recv(visitor.sock, &report, sizeof(report)));
	test_notify(owner.sock);
	MUST(test_recv(owner.sock, &received, sizeof(received)));
	MUST(!test_child_wait(&visitor) && !test_child_wait(&owner));
	MUST(received == !!report.path.way);
	return promise_kept(&mix, "path", promised_path(&mix), &report.path);
}

static bool drawn_mixes_hold(void)
{
	bool good = true;

	for (unsigned int seed = 0; seed < 80; seed++)
		good &= is_as_promised(
			mix_draw(seed + 1000 * world_is_wired()));
	return good && promises_tally("path") ==
			       (SHIM_PATH_SHM | SHIM_PATH_TCP | WAY_NONE);
}

WORLD_TEST(without_a_network_need_a_folder, false)
{
	struct box box = { .namespaces = ALL_NAMESPACES,
			   .loopback_down = true,
			   .denials = DENY_AS_DOCKER };
	const bool without = is_as_promised((struct mix){ box, box });

	box.folder = FOLDER_SHARED;
	return is_as_promised((struct mix){ box, box }) && without &&
	       promises_tally("path") == (SHIM_PATH_SHM | WAY_NONE);
}

static void require_tcp(int sock, void *arg)
{
	struct outcome outcome;
	struct node node;

	(void)sock;
	(void)arg;
	setenv("SHIM_PATH", "tcp", 1);
	MUST(!open_node(&node, &outcome));
	MUST(strstr(outcome.text, "no network interface is up"));
}

WORLD_TEST(without_a_network_keep_to_the_required_path, false)
{
	const struct box box = { .namespaces = ALL_NAMESPACES,
				 .loopback_down = true };
	struct test_child child = box_start(&box, OWNER, require_tcp, NULL);

	return !test_child_wait(&child);
}

WORLD_TEST(with_mixed_obstacles_do_as_promised, false)
{
	return drawn_mixes_hold();
}

WORLD_TEST(with_a_network_between_them_do_as_promised, true)
{
	return drawn_mixes_hold();
}

TEST_HARNESS_MAIN
