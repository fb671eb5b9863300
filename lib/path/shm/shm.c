// SPDX-License-Identifier: MIT
/* The shm path's state in an endpoint, and its operations. */
#include "path/shm/shm.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/memfd.h"

static int set_up(struct path_host *host, struct path **out)
{
	struct shm_path *path = calloc(1, sizeof(*path));
	int err;

	if (!path)
		return fail_no_memory();
	path->path = (struct path){ .ops = &shm_path_ops, .host = host };
	list_init(&path->active);
	list_init(&path->flagged);
	list_init(&path->trimmable);
	shm_wake_init(path);

	path->doorbell_fd = memfd_new("hmem-shim-doorbell",
				      sizeof(*path->doorbell_page));
	if (path->doorbell_fd < 0) {
		err = path->doorbell_fd;
		goto free_path;
	}
	err = memfd_map(path->doorbell_fd, sizeof(*path->doorbell_page),
			PROT_READ | PROT_WRITE, (void **)&path->doorbell_page);
	if (err)
		goto close_page;
	err = shm_listen(path);
	if (err)
		goto unmap_page;

	*out = &path->path;
	return 0;

unmap_page:
	munmap(path->doorbell_page, sizeof(*path->doorbell_page));
close_page:
	fd_close(path->doorbell_fd);
free_path:
	free(path);
	return err;
}

static int shm_path_open(struct path_host *host, struct path **out)
{
	const int err = set_up(host, out);

	/*
	 * In a sandbox, other paths may work. A bad SHIM_RUNTIME_DIR is an
	 * error.
	 */
	if (err == -EPERM || err == -ENOSYS || err == -EAFNOSUPPORT ||
	    (err == -EACCES && !*host->ctx->settings.runtime_dir))
		return -ENODEV;
	return err;
}

static void shm_path_close(struct path *base)
{
	struct shm_path *path = shm_path_of(base);

	shm_unlisten(path);
	munmap(path->doorbell_page, sizeof(*path->doorbell_page));
	fd_close(path->doorbell_fd);
	free(path);
}

/*
 * Sending ignores an impossible count from the peer, and would stay blocked for
 * ever.
 */
static void check_count(struct shm_link *link)
{
	const struct shm_producer *tx = &link->tx;
	const uint32_t consumed = atomic_load_explicit(&link->theirs->consumed,
						       memory_order_relaxed);

	if (consumed - tx->consumed > tx->sent - tx->consumed)
		link_fail(
			&link->link,
			fail(EPROTO,
			     "the peer claims to have read frames that were not sent"));
}

static void shm_tick(struct path *base, uint64_t now)
{
	struct shm_path *path = shm_path_of(base);

	for (size_t i = 0; i < ARRAY_SIZE(path->listeners); i++)
		listener_tick(&path->listeners[i]);
	list_for_each_safe(pos, &path->active) {
		struct shm_link *link = container_of(pos, struct shm_link,
						     active);

		if (link->tx.blocked)
			check_count(link);
	}
	shm_review_links(path);
	list_for_each_safe(pos, &path->trimmable)
		shm_ring_trim(container_of(pos, struct shm_link, trimmable),
			      now);
}

const struct path_ops shm_path_ops = {
	.id = SHIM_PATH_SHM,
	.summary = "rings in shared memory, set up over a Unix socket",
	.open = shm_path_open,
	.close = shm_path_close,
	.connect = shm_connect,
	.disconnect = shm_disconnect,
	.send = shm_send,
	.poll = shm_poll,
	.arm = shm_arm,
	.tick = shm_tick,
};
