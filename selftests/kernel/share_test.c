// SPDX-License-Identifier: GPL-2.0
/* Export, import, adoption and release of files, one at a time and in batches. */
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "fixture.h"

MODULE_FIXTURE(share);

TEST_F(share, reports_version_and_limits)
{
	struct hmem_shim_info info = info_of(self->exporter);

	EXPECT_EQ(HMEM_SHIM_ABI_VERSION, info.out_abi_version);
	EXPECT_EQ(HMEM_SHIM_MAX_METADATA, info.out_max_metadata);
	EXPECT_EQ(HMEM_SHIM_MAX_BATCH, info.out_max_batch);
	EXPECT_EQ(HMEM_SHIM_MAX_SEGMENTS, info.out_max_segments);
	EXPECT_EQ(self->before.clients + 1, info.out_clients.used);
	EXPECT_LT(100000, info.out_buffers.limit);
	EXPECT_LT(100000, info.out_grants.limit);
	EXPECT_LT(100000, info.out_imports.limit);
	EXPECT_LT(100000, info.out_events.limit);
}

TEST_F(share, every_exporters_dmabuf_is_shared_and_freed)
{
	int tried = 0;

	for (int source = TEST_DMABUF_HEAP; source <= TEST_DMABUF_VGEM;
	     source++) {
		int fd = test_dmabuf_create(source, 2 * PAGE, O_RDWR);
		struct hmem_shim_export grant;
		struct hmem_shim_import import;
		char *mine, *theirs;

		if (fd == -ENOENT)
			continue;
		ASSERT_LE(0, fd);
		tried++;
		mine = map_fd(fd, 2 * PAGE, PROT_RW);
		grant = export_fd(self->exporter, fd, 0, RW);
		close(fd);
		EXPECT_EQ(HMEM_SHIM_KIND_DMABUF, grant.out_kind);
		EXPECT_EQ(2 * PAGE, grant.out_length);

		import = import_grant(self->importer, &grant,
				      HMEM_SHIM_IMPORT_FD);
		EXPECT_EQ(FD_CLOEXEC, fcntl(import.out_fd, F_GETFD));
		theirs = map_fd(import.out_fd, 2 * PAGE, PROT_RW);
		close(import.out_fd);
		theirs[PAGE] = 'x';
		EXPECT_EQ('x', mine[PAGE]);
		munmap(mine, 2 * PAGE);
		munmap(theirs, 2 * PAGE);

		EXPECT_EQ(0, TRY(self->exporter, release, .id = grant.out_id));
		EXPECT_EQ(self->before.dmabufs + 1, test_dmabuf_count());
		EXPECT_EQ(0, TRY(self->importer, release, .id = import.out_id));
		EXPECT_EQ(self->before.dmabufs,
			  test_dmabuf_await_count(self->before.dmabufs));
	}
	EXPECT_LT(0, tried);
}

TEST_F(share, import_needs_no_help_from_a_stopped_exporter)
{
	struct hmem_shim_export grant;
	struct peer peer;
	char *map;

	if (peer_fork(&peer)) {
		int fd = make_dmabuf(PAGE);

		become(ALICE);
		memset(map_fd(fd, PAGE, PROT_RW), 'a', PAGE);
		grant = export_fd(open_device(), fd, 0, RW);
		peer_send(&peer, &grant, sizeof(grant));
		peer_linger(&peer);
	}
	peer_receive(&peer, &grant, sizeof(grant));
	peer_stop(&peer);
	map = map_grant(self->importer, &grant, PROT_READ);
	peer_kill(&peer);

	EXPECT_TRUE(all_bytes(map, PAGE, 'a'));
	EXPECT_EQ(-ESTALE, try_import(self->importer, &grant, 0));
}

TEST_F(share, import_describes_the_grant_and_takes_no_fd_unless_asked)
{
	char metadata[HMEM_SHIM_MAX_METADATA + 1], got[sizeof(metadata)] = {};
	struct hmem_shim_export grant =
		REQUEST(export, .rights = RW, .source = make_memfd(10000),
			.offset = 4095, .length = 5000,
			.metadata = address_of(metadata),
			.metadata_size = sizeof(metadata));
	struct hmem_shim_import import;
	int fds = count_fds();

	memset(metadata, 'm', sizeof(metadata));
	EXPECT_EQ(-EMSGSIZE, CALL(self->exporter, &grant));
	grant.metadata_size--;
	ASSERT_EQ(0, CALL(self->exporter, &grant));
	EXPECT_EQ(10000, grant.out_buffer_size);

	import = import_request(&grant, 0);
	import.metadata = address_of(got);
	import.metadata_size = HMEM_SHIM_MAX_METADATA - 1;
	EXPECT_EQ(-EMSGSIZE, CALL(self->importer, &import));
	import.metadata_size = sizeof(got);
	ASSERT_EQ(0, CALL(self->importer, &import));
	EXPECT_EQ(HMEM_SHIM_MAX_METADATA, import.out_metadata_size);
	EXPECT_TRUE(all_bytes(got, HMEM_SHIM_MAX_METADATA, 'm'));
	EXPECT_EQ(0, got[HMEM_SHIM_MAX_METADATA]);
	EXPECT_EQ(grant.out_buffer_id, import.out_buffer_id);
	EXPECT_EQ(HMEM_SHIM_KIND_MEMFD, import.out_kind);
	EXPECT_EQ(4095, import.out_offset);
	EXPECT_EQ(5000, import.out_length);
	EXPECT_EQ(RW, import.out_rights);
	EXPECT_EQ(-1, import.out_fd);
	EXPECT_EQ(fds, count_fds());
}

TEST_F(share, ranges_are_checked)
{
	int dev = self->exporter, fd = make_memfd(100);
	struct hmem_shim_export rest = REQUEST(export, .rights = RW,
					       .source = fd, .offset = 99);

	EXPECT_EQ(-ERANGE,
		  TRY(dev, export, .rights = RW, .source = fd, .offset = 101));
	EXPECT_EQ(-ERANGE,
		  TRY(dev, export, .rights = RW, .source = fd, .length = 101));
	EXPECT_EQ(-ERANGE, TRY(dev, export, .rights = RW, .source = fd,
			       .offset = 2, .length = ~0ULL));
	ASSERT_EQ(0, CALL(dev, &rest));
	EXPECT_EQ(1, rest.out_length);
	EXPECT_EQ(0, export_fd(dev, make_memfd(0), 0, RW).out_length);
}

TEST_F(share, only_three_kinds_of_file_are_accepted)
{
	struct hmem_shim_export pages = export_memory(self->exporter,
						      make_memory(PAGE, 0),
						      PAGE, 0, RW);
	int refused[] = {
		self->importer,
		import_grant(self->importer, &pages, HMEM_SHIM_IMPORT_FD).out_fd,
		eventfd(0, 0),
		socket(AF_UNIX, SOCK_STREAM, 0),
		open("/dev/null", O_RDWR),
		open("/tmp", O_RDWR | O_TMPFILE, 0600),
	};
	int dev = self->exporter;

	for (size_t i = 0; i < ARRAY_SIZE(refused); i++) {
		ASSERT_LE(0, refused[i]);
		EXPECT_EQ(-EBADFD,
			  TRY(dev, export, .rights = RW, .source = refused[i]));
		EXPECT_EQ(-EBADFD, TRY(dev, adopt, .fd = refused[i]));
	}
	EXPECT_EQ(-EBADF, TRY(dev, export, .rights = RW, .source = 999));
	EXPECT_EQ(-EBADF, TRY(dev, export, .rights = RW,
			      .source = 1ULL << 32 | make_memfd(1)));
	EXPECT_EQ(-EBADF, TRY(dev, adopt, .fd = -1));
}

TEST_F(share, wrong_released_and_revoked_tokens_are_stale)
{
	int dev = self->exporter, fd = make_memfd(PAGE);
	struct hmem_shim_export grant = export_fd(dev, fd, 0, RW);
	struct hmem_shim_export other = export_fd(dev, fd, 0, RW);

	EXPECT_EQ(grant.out_buffer_id, other.out_buffer_id);
	for (int bit = 0; bit < 8 * HMEM_SHIM_TOKEN_SIZE; bit++) {
		struct hmem_shim_export guess = grant;

		guess.out_token[bit / 8] ^= 1 << bit % 8;
		EXPECT_EQ(-ESTALE, try_import(self->importer, &guess, 0));
	}
	EXPECT_EQ(0, TRY(dev, release, .id = grant.out_id));
	EXPECT_EQ(-ESTALE, try_import(self->importer, &grant, 0));
	EXPECT_EQ(0, try_import(self->importer, &other, 0));
	EXPECT_EQ(0, TRY(dev, revoke, .id = other.out_id));
	EXPECT_EQ(-ESTALE, try_import(self->importer, &other, 0));
}

TEST_F(share, ids_are_not_reused_and_belong_to_one_client)
{
	int dev = self->exporter, fd = make_memfd(PAGE);
	struct hmem_shim_export first = export_fd(dev, fd, 0, RW), second;
	__u64 import;

	EXPECT_EQ(-ENOENT, TRY(self->importer, release, .id = first.out_id));
	EXPECT_EQ(0, TRY(dev, release, .id = first.out_id));
	second = export_fd(dev, fd, 0, RW);
	EXPECT_EQ(-ENOENT, TRY(dev, release, .id = first.out_id));
	EXPECT_EQ(-ENOENT, TRY(dev, release, .id = 0));

	import = import_grant(self->importer, &second, 0).out_id;
	EXPECT_EQ(-ENOENT, TRY(self->importer, revoke, .id = import));
	EXPECT_EQ(-ENOENT, TRY(self->importer, grant_state, .id = import));
	EXPECT_EQ(-ENOENT,
		  TRY(self->importer, export, .rights = RW, .source = import,
		      .source_type = HMEM_SHIM_SOURCE_GRANT));
}

TEST_F(share, a_failed_import_does_not_use_up_a_single_use)
{
	struct hmem_shim_export grant =
		export_fd(self->exporter, make_memfd(PAGE),
			  HMEM_SHIM_EXPORT_SINGLE_USE, RW);

	set_limit(RLIMIT_NOFILE, 0);
	EXPECT_EQ(-EMFILE,
		  try_import(self->importer, &grant, HMEM_SHIM_IMPORT_FD));
	EXPECT_EQ(0, state_of(self->exporter, grant.out_id).out_done);
	set_limit(RLIMIT_NOFILE, 64);
	EXPECT_EQ(HMEM_SHIM_EXPORT_SINGLE_USE,
		  import_grant(self->importer, &grant, HMEM_SHIM_IMPORT_FD)
			  .out_flags);
	EXPECT_EQ(-ESTALE, try_import(self->importer, &grant, 0));
	EXPECT_EQ(HMEM_SHIM_STATE_USED,
		  state_of(self->exporter, grant.out_id).out_state);
}

TEST_F(share, an_fd_can_be_had_alone_or_later)
{
	int fd = make_memfd(PAGE);
	struct hmem_shim_export grant = export_fd(self->exporter, fd, 0, RW);
	struct hmem_shim_export enforced = export_fd(self->exporter, fd,
						     ENFORCED, RW);
	struct hmem_shim_import alone = import_grant(self->importer, &grant,
						     HMEM_SHIM_IMPORT_FD_ONLY);
	struct hmem_shim_get_fd later = REQUEST(get_fd);
	char byte = 0;

	EXPECT_EQ(0, alone.out_id);
	EXPECT_EQ(0, state_of(self->exporter, grant.out_id).out_holders);
	EXPECT_EQ(-EINVAL, try_import(self->importer, &grant,
				      HMEM_SHIM_IMPORT_FD_ONLY |
					      HMEM_SHIM_IMPORT_NOTIFY));
	later.id = import_grant(self->importer, &grant, 0).out_id;
	EXPECT_EQ(0, TRY(self->exporter, release, .id = grant.out_id));
	ASSERT_EQ(0, CALL(self->importer, &later));
	EXPECT_EQ(1, pwrite(alone.out_fd, "z", 1, 7));
	EXPECT_EQ(1, pread(later.out_fd, &byte, 1, 7));
	EXPECT_EQ('z', byte);

	alone = import_grant(self->importer, &enforced, HMEM_SHIM_IMPORT_FD);
	EXPECT_EQ(-1, alone.out_fd);
	EXPECT_EQ(-EMEDIUMTYPE,
		  TRY(self->importer, get_fd, .id = alone.out_id));
	EXPECT_EQ(-EMEDIUMTYPE, try_import(self->importer, &enforced,
					   HMEM_SHIM_IMPORT_FD_ONLY));
}

static int reopen(int fd, int mode)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	return open(path, mode);
}

TEST_F(share, a_read_only_memfd_grant_needs_seals)
{
	int dev = self->exporter, fd = make_memfd(PAGE), got;
	struct hmem_shim_export grant;
	struct hmem_shim_import import;

	EXPECT_EQ(-EMEDIUMTYPE, TRY(dev, export, .rights = RO,
				    .source = reopen(fd, O_RDONLY)));
	EXPECT_EQ(-EACCES, TRY(dev, export, .rights = RW,
			       .source = reopen(fd, O_RDONLY)));
	EXPECT_EQ(-EACCES, TRY(dev, export, .rights = RW,
			       .source = reopen(fd, O_WRONLY)));
	ASSERT_EQ(0, fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE));
	EXPECT_EQ(-EMEDIUMTYPE, TRY(dev, export, .rights = RO, .source = fd));
	ASSERT_EQ(0, fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK));
	EXPECT_EQ(-EMEDIUMTYPE, TRY(dev, export, .rights = RO, .source = fd));
	ASSERT_EQ(0, fcntl(fd, F_ADD_SEALS, F_SEAL_GROW));
	EXPECT_EQ(-EACCES, TRY(dev, export, .rights = RW, .source = fd));

	grant = export_fd(dev, fd, 0, RO);
	import = import_request(&grant, 0);
	import.rights = RW;
	EXPECT_EQ(-EACCES, CALL(self->importer, &import));
	got = reopen(import_grant(self->importer, &grant, HMEM_SHIM_IMPORT_FD)
			     .out_fd,
		     O_RDWR);
	ASSERT_LE(0, got);
	EXPECT_EQ(MAP_FAILED, mmap(NULL, PAGE, PROT_RW, MAP_SHARED, got, 0));
	EXPECT_EQ(-1, mprotect(map_fd(got, PAGE, PROT_READ), PAGE, PROT_RW));
	EXPECT_EQ(-1, write(got, "x", 1));
	EXPECT_EQ(-1, ftruncate(got, 0));
	EXPECT_EQ(-1, ftruncate(got, 2 * PAGE));
}

TEST_F(share, a_read_only_dmabuf_grant_needs_a_read_only_file)
{
	int dev = self->exporter,
	    fd = test_dmabuf_create(TEST_DMABUF_ANY, PAGE, O_RDONLY);
	struct hmem_shim_export grant = export_fd(dev, fd, 0, RO);
	int got =
		import_grant(self->importer, &grant, HMEM_SHIM_IMPORT_FD).out_fd;

	EXPECT_EQ(-EMEDIUMTYPE,
		  TRY(dev, export, .rights = RO, .source = make_dmabuf(PAGE)));
	EXPECT_EQ(-EACCES, TRY(dev, export, .rights = RW, .source = fd));
	EXPECT_EQ(MAP_FAILED, mmap(NULL, PAGE, PROT_RW, MAP_SHARED, got, 0));
	EXPECT_EQ(-1, mprotect(map_fd(got, PAGE, PROT_READ), PAGE, PROT_RW));
	EXPECT_EQ(-1, reopen(got, O_RDWR));
}

TEST_F(share, a_hugetlb_memfd_is_shared_only_as_a_file)
{
	int fd = memfd_create("huge", MFD_HUGETLB | MFD_ALLOW_SEALING);
	int dev = self->exporter;

	if (fd < 0)
		SKIP(return, "the kernel has no huge pages");
	EXPECT_EQ(HMEM_SHIM_KIND_MEMFD, export_fd(dev, fd, 0, RW).out_kind);
	EXPECT_EQ(-EMEDIUMTYPE, TRY(dev, export, .source = fd, .rights = RW,
				    .flags = ENFORCED));
	EXPECT_EQ(-EMEDIUMTYPE, TRY(dev, export, .source = fd, .rights = RO));
	ASSERT_EQ(0, fcntl(fd, F_ADD_SEALS,
			   F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE));
	EXPECT_EQ(0, TRY(dev, export, .source = fd, .rights = RO));
}

TEST_F(share, a_grant_from_a_grant_is_no_wider)
{
	int dev = self->exporter;
	struct hmem_shim_export wide =
		REQUEST(export, .flags = ENFORCED, .rights = RO,
			.source = make_memfd(100), .offset = 10);
	struct hmem_shim_export narrow =
		REQUEST(export, .flags = ENFORCED, .rights = RW,
			.source_type = HMEM_SHIM_SOURCE_GRANT, .offset = 5,
			.length = 86);

	ASSERT_EQ(0, CALL(dev, &wide));
	narrow.source = wide.out_id;
	EXPECT_EQ(-EACCES, CALL(dev, &narrow));
	narrow.rights = RO;
	EXPECT_EQ(-ERANGE, CALL(dev, &narrow));
	narrow.length = 85;
	narrow.flags = 0;
	EXPECT_EQ(-EMEDIUMTYPE, CALL(dev, &narrow));
	narrow.flags = ENFORCED;
	ASSERT_EQ(0, CALL(dev, &narrow));

	EXPECT_EQ(0, TRY(dev, revoke, .id = wide.out_id));
	EXPECT_EQ(15, import_grant(self->importer, &narrow, 0).out_offset);
	EXPECT_EQ(-ESTALE, CALL(dev, &narrow));
}

TEST_F(share, an_adopted_file_is_counted_with_its_buffer)
{
	int files[] = { make_dmabuf(PAGE), make_memfd(PAGE) };
	int pidfd = (int)syscall(SYS_pidfd_open, getpid(), 0);

	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		struct hmem_shim_export grant = export_fd(self->exporter,
							  files[i], 0, RW);
		struct hmem_shim_adopt adopt =
			REQUEST(adopt, .fd = (int)syscall(SYS_pidfd_getfd,
							  pidfd, files[i], 0));

		ASSERT_EQ(0, CALL(self->importer, &adopt));
		close(adopt.fd);
		EXPECT_EQ(grant.out_buffer_id, adopt.out_buffer_id);
		EXPECT_EQ(grant.out_kind, adopt.out_kind);
		EXPECT_EQ(PAGE, adopt.out_buffer_size);
		EXPECT_EQ(RW, adopt.out_rights);
		EXPECT_EQ(1,
			  state_of(self->exporter, grant.out_id).out_adopters);
		EXPECT_EQ(-ENOENT,
			  TRY(self->importer, revoke, .id = adopt.out_id));
		EXPECT_EQ(0, TRY(self->importer, get_fd, .id = adopt.out_id));
		EXPECT_EQ(0, TRY(self->importer, release, .id = adopt.out_id));
		EXPECT_EQ(0,
			  state_of(self->exporter, grant.out_id).out_adopters);
	}
}

TEST_F(share, adopting_a_read_only_file_does_not_yield_a_writable_one)
{
	int fd = make_memfd(PAGE);
	struct hmem_shim_export grant = export_fd(self->exporter, fd, 0, RW);
	struct hmem_shim_adopt adopt = REQUEST(adopt,
					       .fd = reopen(fd, O_RDONLY));
	struct hmem_shim_get_fd get = REQUEST(get_fd);

	ASSERT_EQ(0, CALL(self->importer, &adopt));
	EXPECT_EQ(grant.out_buffer_id, adopt.out_buffer_id);
	EXPECT_EQ(RO, adopt.out_rights);
	get.id = adopt.out_id;
	ASSERT_EQ(0, CALL(self->importer, &get));
	EXPECT_EQ(O_RDONLY, fcntl(get.out_fd, F_GETFL) & O_ACCMODE);
}

#define BATCH_OF(what, array)                                         \
	REQUEST(batch, .command = (what), .count = ARRAY_SIZE(array), \
		.items = address_of(array), .item_size = sizeof((array)[0]))

TEST_F(share, a_batch_stops_at_its_first_failure)
{
	static struct hmem_shim_export grants[300];
	static struct hmem_shim_import imports[300];
	static struct hmem_shim_release releases[300];
	struct hmem_shim_batch batch = BATCH_OF(HMEM_SHIM_EXPORT, grants);
	int fd = make_memfd(PAGE), fds = count_fds();

	for (int i = 0; i < 300; i++)
		grants[i] = REQUEST(export, .rights = RW, .source = fd,
				    .offset = i);
	ASSERT_EQ(0, CALL(self->exporter, &batch));
	EXPECT_EQ(300, batch.out_done);

	for (int i = 0; i < 300; i++)
		imports[i] = import_request(&grants[i], HMEM_SHIM_IMPORT_FD);
	imports[200].token[0] ^= 1;
	batch = BATCH_OF(HMEM_SHIM_IMPORT, imports);
	EXPECT_EQ(-ESTALE, CALL(self->importer, &batch));
	EXPECT_EQ(200, batch.out_done);
	EXPECT_EQ(fds + 200, count_fds());
	EXPECT_EQ(199, imports[199].out_offset);
	EXPECT_EQ(0, state_of(self->exporter, grants[201].out_id).out_holders);

	for (int i = 0; i < 300; i++)
		releases[i] = REQUEST(release, .id = imports[i].out_id);
	batch = BATCH_OF(HMEM_SHIM_RELEASE, releases);
	EXPECT_EQ(-ENOENT, CALL(self->importer, &batch));
	EXPECT_EQ(200, batch.out_done);
	EXPECT_EQ(self->before.imports,
		  info_of(self->importer).out_imports.used);
}

TEST_F(share, a_malformed_batch_does_nothing)
{
	struct hmem_shim_export grants[] = {
		REQUEST(export, .rights = RW, .source = make_memfd(PAGE))
	};
	struct hmem_shim_batch batch = BATCH_OF(HMEM_SHIM_BATCH, grants);

	EXPECT_EQ(-EOPNOTSUPP, CALL(self->exporter, &batch));
	batch.command = HMEM_SHIM_EXPORT;
	batch.count = HMEM_SHIM_MAX_BATCH + 1;
	EXPECT_EQ(-EMSGSIZE, CALL(self->exporter, &batch));
	batch.count = 1;
	batch.item_size += 8;
	EXPECT_EQ(-EINVAL, CALL(self->exporter, &batch));
	batch.count = 0;
	EXPECT_EQ(0, CALL(self->exporter, &batch));
	EXPECT_EQ(self->before.grants, info_of(self->exporter).out_grants.used);
}

TEST_HARNESS_MAIN
