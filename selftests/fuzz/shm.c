// SPDX-License-Identifier: GPL-2.0
/* Frames in a ring, and any bytes in the memory and on the socket around it. */
#include <string.h>
#include <sys/socket.h>

#include "fuzz/rogue.h"
#include "path/shm/shm.h"

static bool send_whole(struct input *in, struct link *link,
		       const struct frame *frame, const void *payload)
{
	(void)in;
	return !link->ops->send(link, frame, payload);
}

static void overwrite(struct input *in, void *start, size_t size)
{
	const size_t at = take_number(in) % size;
	const size_t most = 1 << take_byte(in) % 4;
	const uint64_t value = take_number(in);

	memcpy((char *)start + at, &value, min_u64(most, size - at));
}

/* Hits the slot that was published last, or one next to it. */
static void overwrite_slot(struct input *in, const struct shm_slot *slots,
			   uint32_t count)
{
	const uint32_t index = (count + take_byte(in) % 3 - 1) % SHM_SLOTS;

	overwrite(in, (void *)&slots[index], sizeof(*slots));
}

static void scribble(struct input *in, struct link *base)
{
	static const char bytes[64];
	struct shm_link *link = shm_link_of(base);

	switch (take_byte(in) % 8) {
	case 0:
		overwrite(in, link->segment, sizeof(*link->segment));
		break;
	case 1:
		overwrite_slot(in, link->rx.slots, link->rx.received);
		break;
	case 2:
		link->ours->consumed = take_number(in);
		break;
	case 3:
		link->ours->doorbell = take_number(in);
		link->theirs->doorbell = take_number(in);
		break;
	case 4:
		overwrite(in, link->their_doorbell_page,
			  sizeof(*link->their_doorbell_page));
		send(link->socket.fd, bytes, take_byte(in) % sizeof(bytes),
		     MSG_NOSIGNAL);
		break;
	default:
		overwrite_slot(in, link->tx.slots, link->tx.sent);
	}
}

static const char *const goals[] = { ROGUE_GOALS,
				     "an offer is read",
				     "an offer is taken",
				     "a lookup is answered",
				     "a close is announced",
				     "a count is sent",
				     "a count is taken",
				     "a ring is refused",
				     "a slot is filled",
				     "a slot is drained",
				     NULL };

static void prepare(void)
{
	static const struct rogue_path path = { &shm_path_ops, NULL, send_whole,
						scribble };

	rogue_open(&path);
}

const struct target shm_target = { "shm", prepare, rogue_run, goals };
