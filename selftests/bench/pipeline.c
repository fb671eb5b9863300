// SPDX-License-Identifier: GPL-2.0
/*
 * What the staging pipeline gains over copying to the host and then sending.
 * The device is the fake CUDA driver, slowed until copying a message takes as
 * long as sending it over loopback TCP does.
 */
#include <sched.h>
#include <string.h>

#include "base/clock.h"
#include "fake/fake.h"
#include "msg/rig.h"

#define SIZE (32 * MIB)
#define ROUNDS 15

struct sender {
	struct node *node;
	shim_peer_t peer;
	void *host;
	void *device;
};

static void pin_to_nth_cpu(int nth)
{
	cpu_set_t set;
	int cpu = 0;

	MUST(!sched_getaffinity(0, sizeof(set), &set) && CPU_COUNT(&set) > nth);
	while (!CPU_ISSET(cpu, &set) || nth--)
		cpu++;
	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	MUST(!sched_setaffinity(0, sizeof(set), &set));
}

static void complete(struct node *node)
{
	struct shim_completion done;

	while (!shim_poll(node->ep, &done, 1))
		;
	MUST(!done.error);
}

static void receive_for_ever(int sock, void *arg)
{
	struct rig *rig = arg;
	const shim_peer_t peer = child_join(rig, sock);
	void *buf = malloc(SIZE);

	pin_to_nth_cpu(1);
	for (;;) {
		MUST(!shim_recv(rig->nodes->ep, peer, buf, SIZE, NULL));
		complete(rig->nodes);
	}
}

static double send_ms(const struct sender *sender, void *buf)
{
	const uint64_t start = clock_ns();

	MUST(!shim_sendmsg(sender->node->ep,
			   MSG(buf, SIZE, .peer = sender->peer,
			       .flags = SHIM_MSG_CONFIRM)));
	complete(sender->node);
	return (double)(clock_ns() - start) / NS_PER_MS;
}

static double copy_ms(const struct sender *sender)
{
	const uint64_t start = clock_ns();

	MUST(!shim_mem_copy(sender->node->ctx, sender->host, sender->device,
			    SIZE));
	return (double)(clock_ns() - start) / NS_PER_MS;
}

static int compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static double median(double samples[ROUNDS])
{
	qsort(samples, ROUNDS, sizeof(*samples), compare);
	return samples[ROUNDS / 2];
}

static void match_device_to_network(const struct sender *sender,
				    struct fake_gpu *gpu)
{
	double network[ROUNDS], device[ROUNDS];

	for (int i = 0; i < ROUNDS; i++) {
		device[i] = copy_ms(sender);
		network[i] = send_ms(sender, sender->host);
	}
	gpu->delay_us_per_mib =
		(long)((median(network) - median(device)) * 1000 * MIB / SIZE);
}

int main(void)
{
	const struct shim_mem_opts opts = { .struct_size = sizeof(opts),
					    .kind = SHIM_MEM_CUDA };
	double copy[ROUNDS], send[ROUNDS], pipelined[ROUNDS], gain[ROUNDS];
	struct rig rig = { .paths = SHIM_PATH_TCP };
	struct test_child child = test_child_start(receive_for_ever, &rig);
	struct fake_gpu *gpu = fake_gpu_load(SHIM_MEM_CUDA);
	struct sender sender = { .host = malloc(SIZE) };

	MUST(gpu && sender.host);
	pin_to_nth_cpu(0);
	sender.node = rig_add_stranger(&rig, OPTS());
	sender.peer = rig_adopt(sender.node, &child);
	MUST(!shim_mem_alloc(sender.node->ctx, SIZE, &opts, &sender.device));
	match_device_to_network(&sender, gpu);

	for (int i = 0; i < ROUNDS; i++) {
		copy[i] = copy_ms(&sender);
		send[i] = send_ms(&sender, sender.host);
		pipelined[i] = send_ms(&sender, sender.device);
		gain[i] = (copy[i] + send[i]) / pipelined[i];
	}
	test_child_kill(&child);
	printf("32 MiB, medians of %d rounds: copy %.1f ms, send %.1f ms, pipeline %.1f ms: %.2f times copy-then-send\n",
	       ROUNDS, median(copy), median(send), median(pipelined),
	       median(gain));
	return 0;
}
