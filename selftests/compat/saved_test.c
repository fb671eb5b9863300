// SPDX-License-Identifier: GPL-2.0
/* What the first release wrote, or its programs pass, is still understood. */
#include <shim/shim.h>

#include "base/memfd.h"
#include "common/process.h"
#include "path/address.h"
#include "share/handle.h"

/* Last, since it redefines macros of the library's headers. */
#include <kselftest_harness.h>

#define HOLDS(field, bytes)                    \
	(sizeof(field) == sizeof(bytes) - 1 && \
	 !memcmp(field, bytes, sizeof(field)))

#define EXPORTER \
	"\xfc\x06\x4f\x96\x60\xf4\x19\x1d\xfc\x29\x64\x36\xbd\xe6\xf6\xfa"
#define TOKEN "\xd6\x66\x8d\x5c\xac\x00\x18\xa4\xcb\x2a\x8f\xf8\x07\xce\xdc\x3b"
#define HOST "\x0f\x4b\x2e\xa5\xe9\xd4\x4d\x89"
#define BOOT_ID HOST "\x8c\x8a\xad\x03\x16\x43\x06\xe8"
#define LOOPBACK \
	"\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\xff\xff\x7f\x00\x00\x01"
#define SECRET \
	"\xfb\x45\xce\xec\x1e\xbb\xe6\x4f\xae\x47\x6a\x8f\x37\x41\x20\x9f"

/* Six bytes at offset 64 of an allocation, exported by root as PID 30715. */
static const struct shim_handle saved_handle = {
	"SHIM\x01\x00\x01\x03\x00\x00\x10\x00\x00\x00\x00\x00" EXPORTER TOKEN
	"\x40\x00\x00\x00\x00\x00\x00\x00\x06\x00\x00\x00\x00\x00\x00\x00"
	"\x06\x00\x00\x00\x00\x00\x01\x00\xfb\x77\x00\x00\x00\x00\x00\x00"
	"\x04\x00\x00\x00\x05\x00\x00\x00\xfc\xff\xff\xef\x00\x00\x00\x00"
	"\xf9\xff\xff\xef\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00" BOOT_ID
};

static const char saved_handle_text[] =
	"shim-handle-kneestibaaaqgaaacaaaaaaaad6amt4wmd2bshp4ffsdnppg635nmzunlswaagfezmvi76ahz3odwqaaaaaaaaaaaadaaaaaaaaaaaagaaaaaaaaaeapw5yaaaaaaaaaaqaaaaafaaaab7h777xqaaaaad47777paaaaaaaaaaaaaaaaaaaa6szouxu5itmjrsfk2aywimdoqaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaag3b3yn";

/* An endpoint with shm, and with tcp on 127.0.0.1:24711. */
static const struct shim_address saved_address = {
	"\x01\x03\x60\x87\x00\x00\xf9\xff\xff\xef\x00\x00\x00\x00\x00\x00"
	"\x4f\x2f\x78\xdf\xff\x29\xbf\x34" HOST LOOPBACK SECRET
};

static const char saved_address_text[] =
	"shim-address-aebwbbyaad47777paaaaaaaaabhs66g774u36napjmxkl2oujweqaaaaaaaaaaaaaaap7737aaaad62fz3wb5o7gj6xeo2upg5asbh6vhf5bw";

TEST(a_saved_handle_parses)
{
	char text[SHIM_HANDLE_TEXT_MAX];
	struct shim_handle bytes;
	struct handle handle;

	ASSERT_EQ(0, shim_handle_parse(saved_handle_text, &bytes));
	EXPECT_EQ(0, memcmp(&saved_handle, &bytes, sizeof(bytes)));
	ASSERT_EQ(0, shim_handle_format(&saved_handle, text, sizeof(text)));
	EXPECT_STREQ(saved_handle_text, text);

	ASSERT_EQ(0, handle_decode(&saved_handle, &handle));
	EXPECT_EQ(SHIM_MEM_HOST, handle.key.kind);
	EXPECT_EQ(SHIM_ACCESS_READ | SHIM_ACCESS_WRITE, handle.key.access);
	EXPECT_EQ(0x100000, handle.key.generation);
	EXPECT_TRUE(HOLDS(handle.key.exporter, EXPORTER));
	EXPECT_TRUE(HOLDS(handle.key.token, TOKEN));
	EXPECT_EQ(64, handle.offset);
	EXPECT_EQ(6, handle.len);
	EXPECT_EQ(SHIM_ROUTE_PIDFD | SHIM_ROUTE_SOCKET, handle.routes);
	EXPECT_EQ(0, handle.flags);
	EXPECT_EQ(FORM_FILE, handle.form);
	EXPECT_EQ(30715, handle.pid);
	EXPECT_EQ(0, handle.uid);
	EXPECT_EQ(4, handle.file_fd);
	EXPECT_EQ(5, handle.table_fd);
	EXPECT_EQ(0xeffffffc, handle.pid_ns);
	EXPECT_EQ(0xeffffff9, handle.net_ns);
	EXPECT_TRUE(HOLDS(handle.boot_id, BOOT_ID));
}

TEST(a_saved_address_parses)
{
	char text[SHIM_ADDRESS_TEXT_MAX];
	struct shim_address bytes;
	struct address address;

	ASSERT_EQ(0, shim_address_parse(saved_address_text, &bytes));
	EXPECT_EQ(0, memcmp(&saved_address, &bytes, sizeof(bytes)));
	ASSERT_EQ(0, shim_address_format(&saved_address, text, sizeof(text)));
	EXPECT_STREQ(saved_address_text, text);

	ASSERT_EQ(0, address_decode(&saved_address, &address));
	EXPECT_EQ(SHIM_PATH_SHM | SHIM_PATH_TCP, address.paths);
	EXPECT_EQ(24711, address.tcp_port[0] << 8 | address.tcp_port[1]);
	EXPECT_TRUE(HOLDS(address.verbs_port, "\x00\x00"));
	EXPECT_TRUE(HOLDS(address.network, "\xf9\xff\xff\xef"));
	EXPECT_EQ(0x34bf29ffdf782f4f, address_id(&address));
	EXPECT_TRUE(HOLDS(address.host, HOST));
	EXPECT_TRUE(HOLDS(address.ip, LOOPBACK));
	EXPECT_TRUE(HOLDS(address.secret, SECRET));
}

TEST(a_saved_ipc_handle_opens)
{
	const struct {
		char magic[8];
		uint64_t offset, len;
		uint32_t kind, blob_len;
		uint64_t file_offset, file_size;
		uint8_t zeros[208];
	} saved = { "shimipc1", 64, 6, 1, 0, 0, 4096, {} };
	const int fd = memfd_new("saved", 4096);
	struct shim_ipc_handle handle;
	struct shim_context *ctx;
	size_t len;
	void *ptr;

	memcpy(&handle, &saved, sizeof(handle));
	ASSERT_EQ(6, pwrite(fd, "pixels", 6, 64));
	ASSERT_EQ(0, shim_context_open(NULL, &ctx));
	ASSERT_EQ(0, shim_ipc_open(ctx, &handle, fd, &ptr, &len));
	EXPECT_EQ(6, len);
	EXPECT_STREQ("pixels", ptr);
	EXPECT_EQ(0, shim_ipc_close(ctx, ptr));
	EXPECT_EQ(0, shim_context_close(ctx));
}

/* As programs that were compiled against the first release pass them. */
TEST(structs_of_their_first_size_are_taken)
{
	struct shim_msg msg = { .struct_size = 72 };
	struct shim_context *ctx;
	struct shim_endpoint *ep;
	struct shim_region *region;
	struct shim_export *exp;
	struct shim_import *imp;
	void *ptr;

#define FIRST(name, size) (&(struct shim_##name){ .struct_size = (size) })
	if (sizeof(void *) != 8)
		SKIP(return, "these are the sizes with 64-bit pointers");
	MUST(!shim_context_open(FIRST(context_opts, 24), &ctx));
	MUST(!shim_path_support(ctx, SHIM_PATH_SHM, FIRST(support, 1032)));
	MUST(!shim_mem_alloc(ctx, 8, FIRST(mem_opts, 16), &ptr));
	MUST(!shim_mem_query(ctx, ptr, FIRST(mem_info, 40)));
	MUST(!shim_export_mem(ctx, ptr, 8, FIRST(export_opts, 48), &exp));
	MUST(!shim_export_query(exp, FIRST(export_info, 64)));
	MUST(!shim_import_open(ctx, shim_export_handle(exp),
			       FIRST(import_opts, 24), &imp));
	MUST(!shim_import_query(imp, FIRST(import_info, 56)));
	MUST(shim_event_read(ctx, FIRST(event, 48), 0) == -EAGAIN);
	MUST(!shim_endpoint_open(ctx, FIRST(endpoint_opts, 40), &ep));
	MUST(!shim_region_open(ep, ptr, 8, FIRST(region_opts, 40), &region));
	MUST(!shim_peer_add(ep, shim_endpoint_address(ep), &msg.peer));
	MUST(!shim_peer_query(ep, msg.peer, FIRST(peer_info, 656)));
	MUST(!shim_atomic(ep, &msg, 0, 0,
			  &(struct shim_atomic_args){ .struct_size = 32,
						      .count = 1 }));

	/* The size of a pointer, taken by mistake, would drop the options. */
	EXPECT_EQ(-EINVAL,
		  shim_export_mem(ctx, ptr, 8, FIRST(export_opts, 8), &exp));

	MUST(!shim_region_close(region) && !shim_endpoint_close(ep));
	MUST(!shim_import_release(imp) && !shim_export_release(exp));
	MUST(!shim_mem_free(ctx, ptr) && !shim_context_close(ctx));
}

TEST(the_reserved_field_of_a_batch_item_must_be_zero)
{
	const struct shim_export_item item = { .ptr = "", .reserved = 1 };
	struct shim_context *ctx;
	struct shim_export *exp;

	ASSERT_EQ(0, shim_context_open(NULL, &ctx));
	EXPECT_EQ(-E2BIG, shim_export_batch(ctx, &item, 1, &exp, NULL));
	EXPECT_EQ(0, shim_context_close(ctx));
}

TEST_HARNESS_MAIN
