/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A few endpoints in one process, stepped in turn. One that is paused makes no
 * progress, which to its peers is the same as a stopped process. Helpers that
 * cannot do what they are asked end the test.
 */
#ifndef SELFTESTS_MSG_RIG_H
#define SELFTESTS_MSG_RIG_H

#include <shim/shim.h>

#include "base/util.h"
#include "common/process.h"

#define RIG_NODES_MAX 24

struct node {
	struct shim_context *ctx;
	struct shim_endpoint *ep;
	bool paused;
	/* The id here of each node of the rig. */
	shim_peer_t peers[RIG_NODES_MAX];
	/* Completions that were read and not yet taken, oldest first. */
	struct shim_completion *done;
	size_t done_count;
	size_t done_room;
};

struct rig {
	/* Mask of SHIM_PATH_* for new nodes. */
	uint32_t paths;
	int count;
	struct node nodes[RIG_NODES_MAX];
};

/* How a message travels. The last is direct only where memory is shared. */
enum carriage {
	ONE_FRAME,
	EAGER_STREAM,
	RENDEZVOUS,
	VISIBLE,
	CARRIAGES
};

/* Opens a node that knows, and is known to, all the others. */
struct node *rig_add(struct rig *rig, struct shim_endpoint_opts opts);
/* Opens one that has not been introduced. */
struct node *rig_add_stranger(struct rig *rig, struct shim_endpoint_opts opts);
/* Also checks that no completion is left over. */
void rig_close(struct rig *rig);

shim_peer_t rig_id(const struct rig *rig, const struct node *at,
		   const struct node *of);
/* Has the two exchange messages, so that both are connected. */
void rig_connect(struct rig *rig, struct node *a, struct node *b);

void node_step(struct node *node);
void rig_step(struct rig *rig);
/* Steps for long enough that whatever can happen has. */
void rig_settle(struct rig *rig);

/* Takes the oldest completion with this user data, if there is one. */
bool node_take(struct node *node, void *user_data,
	       struct shim_completion *done);
/* Steps until there is. The second is for what must take under a second. */
struct shim_completion rig_await(struct rig *rig, struct node *node,
				 void *user_data);
struct shim_completion rig_await_promptly(struct rig *rig, struct node *node,
					  void *user_data);

/* Ends the test if @condition is not met after a generous time of steps. */
#define RIG_STEP_UNTIL(rig, condition)                         \
	for (uint64_t until = rig_deadline(); !(condition);) { \
		MUST(rig_now_ms() < until);                    \
		rig_step(rig);                                 \
	}

uint64_t rig_now_ms(void);
uint64_t rig_deadline(void);
/* In an emulated guest, tests move less and wait longer. */
bool rig_emulated(void);

struct shim_peer_info node_peer(struct node *node, shim_peer_t peer);
uint64_t node_counter(struct node *node, enum shim_op op, bool failed);

size_t carriage_size(enum carriage carriage);
/* A buffer that is sent that way, holding the pattern of @seed. */
uint8_t *node_buffer(struct node *node, enum carriage carriage, uint32_t seed);
void node_buffer_free(struct node *node, enum carriage carriage, void *buf);

/* No stretch of one pattern equals a shifted stretch, or another seed's. */
void pattern_fill(void *buf, size_t len, uint32_t seed);
bool pattern_holds(const void *buf, size_t len, uint32_t seed);
bool all_bytes_are(const void *buf, size_t len, uint8_t value);

/* An operation on one buffer, as a temporary that lasts to the block's end. */
#define MSG(buffer, length, ...)                                           \
	(&(struct shim_msg){ .struct_size = sizeof(struct shim_msg),       \
			     .iov = &(struct iovec){ (buffer), (length) }, \
			     .iov_count = 1,                               \
			     __VA_ARGS__ })

#define OPTS(...) ((struct shim_endpoint_opts){ __VA_ARGS__ })

/* Opens a lone node in a child, and swaps addresses with rig_adopt(). */
shim_peer_t child_join(struct rig *rig, int sock);
shim_peer_t rig_adopt(struct node *node, const struct test_child *child);

#endif
