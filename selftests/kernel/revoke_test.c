// SPDX-License-Identifier: GPL-2.0
/* Taking a grant back, from importers that do not help. */
#include <pthread.h>
#include <sys/wait.h>

#include "fixture.h"

#define SIZE (64 * PAGE)
#define RACE_ROUNDS 30

MODULE_FIXTURE(revoke);

/* Stores to every page until each gives SIGBUS. Fails if it ever reads 'S'. */
static void scribble_until_revoked(char *window)
{
	size_t refused = 0;
	char byte;

	for (size_t at = 0; refused < SIZE / PAGE; at = (at + PAGE) % SIZE) {
		bool loaded = try_load(window + at + 1, &byte);

		MUST(!loaded || byte != 'S');
		refused = try_store(window + at, 'w') || loaded ? 0 :
								  refused + 1;
	}
}

static void await_byte(const char *address, char value)
{
	while (__atomic_load_n(address, __ATOMIC_SEQ_CST) != value)
		usleep(100);
}

TEST_F(revoke, forked_and_stopped_importers_lose_their_mappings)
{
	char *mine = make_memory(SIZE, 0);
	struct hmem_shim_export grant = export_memory(self->exporter, mine,
						      SIZE, ENFORCED, RW);
	struct peer importer, child;

	if (peer_fork(&importer)) {
		int dev = open_device();
		char *window = map_grant(dev, &grant, PROT_RW);

		close(dev);
		memset(window + 2, 'i', SIZE - 2);
		if (peer_fork(&child)) {
			window = mremap(window, SIZE, SIZE,
					MREMAP_MAYMOVE | MREMAP_FIXED,
					make_memory(SIZE, 0));
			peer_post(&child);
			scribble_until_revoked(window);
			_exit(0);
		}
		peer_wait(&child);
		peer_post(&importer);
		scribble_until_revoked(window);
		_exit(!!peer_join(&child));
	}
	peer_wait(&importer);
	peer_stop(&importer);
	*mine = 0;
	await_byte(mine, 'w');

	EXPECT_EQ(0, TRY(self->exporter, revoke, .id = grant.out_id));
	memset(mine, 'S', SIZE);
	kill(importer.pid, SIGCONT);
	EXPECT_EQ(0, peer_join(&importer));
	EXPECT_TRUE(all_bytes(mine, SIZE, 'S'));
}

/* Maps, faults, moves, forks and copies until the grant is gone. */
static void churn_until_revoked(const struct hmem_shim_export *grant)
{
	int dev = open_device(), status;
	struct hmem_shim_import import = import_grant(dev, grant,
						      HMEM_SHIM_IMPORT_FD);
	char *data = make_memory(SIZE, 0), *window;

	while (!copy_range(dev, import.out_id, 0, 0, data, SIZE)) {
		MUST(!memchr(data, 'S', SIZE));
		window = mmap(NULL, SIZE, PROT_RW, MAP_SHARED, import.out_fd,
			      0);
		if (window == MAP_FAILED)
			break;
		try_store(window, 'w');
		if (!fork()) {
			window = mremap(window, SIZE, SIZE,
					MREMAP_MAYMOVE | MREMAP_FIXED, data);
			for (size_t at = 0; at < SIZE; at += PAGE)
				try_store(window + at, 'w');
			_exit(0);
		}
		copy_range(dev, import.out_id, HMEM_SHIM_COPY_WRITE, 0, data,
			   SIZE);
		MUST(wait(&status) > 0 && !status);
		munmap(window, SIZE);
	}
	MUST(errno == EKEYREVOKED && !memchr(data, 'S', SIZE));
}

TEST_F_TIMEOUT(revoke, nothing_gets_through_a_race, LONG_TIMEOUT)
{
	char *mine = make_memory(SIZE, 0);

	for (int round = 0; round < RACE_ROUNDS; round++) {
		struct hmem_shim_export grant =
			export_memory(self->exporter, memset(mine, 0, SIZE),
				      SIZE, ENFORCED, RW);
		struct peer peer;

		if (peer_fork(&peer)) {
			churn_until_revoked(&grant);
			_exit(0);
		}
		await_byte(mine, 'w');
		usleep(round * 300);
		ASSERT_EQ(0, TRY(self->exporter, revoke, .id = grant.out_id));
		memset(mine, 'S', SIZE);
		ASSERT_EQ(0, peer_join(&peer));
		ASSERT_TRUE(all_bytes(mine, SIZE, 'S'));
	}
}

struct copier {
	pthread_t thread;
	int dev, result;
	__u32 flags;
	__u64 id;
	char *memory;
};

static void *run_copier(void *argument)
{
	struct copier *c = argument;

	c->result = copy_range(c->dev, c->id, c->flags, 0, c->memory, SIZE);
	return NULL;
}

TEST_F(revoke, does_not_wait_for_an_importer_stalled_in_a_fault)
{
	for (int round = 0; round < 6; round++) {
		int fd = round < 2 ? -1 :
			 round < 4 ? make_memfd(SIZE) :
				     make_dmabuf(SIZE);
		char *mine = fd < 0 ? make_memory(SIZE, 0) :
				      map_fd(fd, SIZE, PROT_RW);
		struct hmem_shim_export grant =
			fd < 0 ? export_memory(self->exporter, mine, SIZE,
					       ENFORCED, RW) :
				 export_fd(self->exporter, fd, ENFORCED, RW);
		struct copier copier = {
			.dev = self->importer,
			.id = import_grant(self->importer, &grant, 0).out_id,
			.flags = round % 2 ? HMEM_SHIM_COPY_WRITE : 0,
		};
		int uffd;

		copier.memory = make_stalling_memory(SIZE, &uffd);
		ASSERT_EQ(0, pthread_create(&copier.thread, NULL, run_copier,
					    &copier));
		ASSERT_TRUE(is_readable(uffd, 20000));

		EXPECT_EQ(0, TRY(self->exporter, revoke, .id = grant.out_id));
		EXPECT_EQ(self->before.locked_pages, usage_now().locked_pages);
		memset(mine, 'S', SIZE);
		close(uffd);
		pthread_join(copier.thread, NULL);
		EXPECT_EQ(-EKEYREVOKED, copier.result);
		EXPECT_TRUE(all_bytes(mine, SIZE, 'S'));
		EXPECT_TRUE(all_bytes(copier.memory, SIZE, 0));
	}
}

TEST_F(revoke, does_not_wait_for_an_importer_behind_a_fence)
{
	int fd = make_dmabuf(SIZE);
	struct hmem_shim_export grant = export_fd(self->exporter, fd, ENFORCED,
						  RW);
	struct copier copier = {
		.dev = self->importer,
		.id = import_grant(self->importer, &grant, 0).out_id,
		.memory = make_memory(SIZE, 0),
	};
	struct test_fence fence;

	memset(map_fd(fd, SIZE, PROT_RW), 'S', SIZE);
	ASSERT_EQ(0, test_fence_attach(&fence, fd, true));
	ASSERT_EQ(0, pthread_create(&copier.thread, NULL, run_copier, &copier));
	usleep(50000);
	EXPECT_EQ(0, TRY(self->exporter, revoke, .id = grant.out_id));
	EXPECT_FALSE(is_readable(fd, 0));
	ASSERT_EQ(0, test_fence_signal(&fence));
	pthread_join(copier.thread, NULL);
	EXPECT_EQ(-EKEYREVOKED, copier.result);
	EXPECT_TRUE(all_bytes(copier.memory, SIZE, 0));
}

TEST_F(revoke, frees_a_dmabuf_under_a_stalled_copy)
{
	int fd = make_dmabuf(SIZE), uffd;
	struct hmem_shim_export grant = export_fd(self->exporter, fd, ENFORCED,
						  RW);
	struct copier copier = {
		.dev = self->importer,
		.id = import_grant(self->importer, &grant, 0).out_id,
		.memory = make_stalling_memory(SIZE, &uffd),
	};

	close(fd);
	ASSERT_EQ(0, pthread_create(&copier.thread, NULL, run_copier, &copier));
	ASSERT_TRUE(is_readable(uffd, 20000));
	EXPECT_EQ(0, TRY(self->exporter, revoke, .id = grant.out_id));
	EXPECT_EQ(self->before.dmabufs,
		  test_dmabuf_await_count(self->before.dmabufs));
	close(uffd);
	pthread_join(copier.thread, NULL);
	EXPECT_EQ(-EKEYREVOKED, copier.result);
}

static void *run_revoke(void *argument)
{
	struct copier *c = argument;

	c->result = TRY(c->dev, revoke, .id = c->id);
	return NULL;
}

TEST_F_TIMEOUT(revoke, access_is_gone_before_the_first_event, LONG_TIMEOUT)
{
	struct hmem_shim_export grant = export_memory(self->exporter,
						      make_memory(PAGE, 1),
						      PAGE, ENFORCED, RW);
	struct copier revoker = { .dev = self->exporter, .id = grant.out_id };
	char *window = map_grant(self->importer, &grant, PROT_RW), byte;

	for (int i = 0; i < 5000; i++)
		import_grant(self->importer, &grant, HMEM_SHIM_IMPORT_NOTIFY);
	ASSERT_TRUE(try_load(window, &byte));
	ASSERT_EQ(0,
		  pthread_create(&revoker.thread, NULL, run_revoke, &revoker));
	EXPECT_EQ(HMEM_SHIM_EVENT_REVOKED, next_event(self->importer).type);
	EXPECT_FALSE(try_load(window, &byte));
	pthread_join(revoker.thread, NULL);
	EXPECT_EQ(0, revoker.result);
}

TEST_F(revoke, can_be_left_to_the_exporters_death)
{
	struct hmem_shim_export grant;
	struct peer peer;
	char *window, byte;

	if (peer_fork(&peer)) {
		grant = export_memory(open_device(), make_memory(PAGE, 1), PAGE,
				      ENFORCED | HMEM_SHIM_EXPORT_AUTO_REVOKE,
				      RW);
		peer_send(&peer, &grant, sizeof(grant));
		peer_linger(&peer);
	}
	peer_receive(&peer, &grant, sizeof(grant));
	window = map_grant(self->importer, &grant, PROT_RW);
	import_grant(self->importer, &grant, HMEM_SHIM_IMPORT_NOTIFY);
	/* An importer's end revokes nothing. */
	import_grant(self->exporter, &grant, 0);
	EXPECT_EQ(0, TRY(self->exporter, shutdown));
	EXPECT_TRUE(try_load(window, &byte));

	peer_kill(&peer);
	EXPECT_EQ(HMEM_SHIM_EVENT_REVOKED, next_event(self->importer).type);
	EXPECT_FALSE(try_load(window, &byte));
	EXPECT_EQ(self->before.locked_pages, usage_now().locked_pages);
}

TEST_F(revoke, an_enforced_grant_lets_go_of_its_dmabuf)
{
	int fd = make_dmabuf(PAGE), dev = self->importer;
	struct hmem_shim_export grant = export_fd(self->exporter, fd, ENFORCED,
						  RW);
	__u64 id = import_grant(dev, &grant, 0).out_id;
	char byte;

	close(fd);
	EXPECT_EQ(0, TRY(self->exporter, revoke, .id = grant.out_id));
	EXPECT_EQ(0, TRY(self->exporter, revoke, .id = grant.out_id));
	EXPECT_EQ(self->before.dmabufs,
		  test_dmabuf_await_count(self->before.dmabufs));
	EXPECT_EQ(HMEM_SHIM_STATE_REVOKED,
		  state_of(self->exporter, grant.out_id).out_state);
	EXPECT_EQ(-EKEYREVOKED, copy_range(dev, id, 0, 0, &byte, 1));
	EXPECT_EQ(-EKEYREVOKED, TRY(dev, get_fd, .id = id));
	EXPECT_EQ(-EKEYREVOKED, TRY(dev, get_fence, .id = id, .access = RO));
	EXPECT_EQ(0, TRY(dev, release, .id = id));
}

TEST_F(revoke, touches_only_its_own_grant)
{
	int dev = self->exporter;
	struct hmem_shim_export first = export_memory(dev, make_memory(PAGE, 1),
						      PAGE, ENFORCED, RW);
	struct hmem_shim_export second =
		REQUEST(export, .source_type = HMEM_SHIM_SOURCE_GRANT,
			.source = first.out_id, .flags = ENFORCED,
			.rights = RW);
	struct hmem_shim_import import = import_grant(self->importer, &first,
						      HMEM_SHIM_IMPORT_FD);
	char *lost = map_fd(import.out_fd, PAGE, PROT_RW), *kept, byte;

	ASSERT_EQ(0, CALL(dev, &second));
	kept = map_grant(self->importer, &second, PROT_RW);
	/* A cached mapping outlives its import, and is still within reach. */
	EXPECT_EQ(0, TRY(self->importer, release, .id = import.out_id));
	EXPECT_TRUE(try_load(lost, &byte) && try_load(kept, &byte));

	EXPECT_EQ(0, TRY(dev, revoke, .id = first.out_id));
	EXPECT_FALSE(try_load(lost, &byte));
	EXPECT_EQ(MAP_FAILED,
		  mmap(NULL, PAGE, PROT_READ, MAP_SHARED, import.out_fd, 0));
	EXPECT_TRUE(try_load(kept, &byte));
}

TEST_F(revoke, a_cooperative_grant_leaves_holders_their_access)
{
	struct hmem_shim_export grant = export_memory(self->exporter,
						      make_memory(PAGE, 1),
						      PAGE, 0, RW);
	char *window = map_grant(self->importer, &grant, PROT_RW), byte;
	__u64 id = import_grant(self->importer, &grant, 0).out_id;

	EXPECT_EQ(0, TRY(self->exporter, revoke, .id = grant.out_id));
	EXPECT_EQ(-ESTALE, try_import(self->importer, &grant, 0));
	EXPECT_TRUE(try_store(window, 2));
	EXPECT_EQ(0, copy_range(self->importer, id, 0, 0, &byte, 1));
	EXPECT_EQ(2, byte);
}

TEST_HARNESS_MAIN
