// SPDX-License-Identifier: GPL-2.0
/* Requests to a real exporter's thread, which gives files only for a proof. */
#include <sys/socket.h>
#include <string.h>

#include "common/process.h"
#include "fuzz/fuzz.h"
#include "share/socket.h"

enum {
	PLAIN,
	WITH_METADATA,
	REVOKED,
	RELEASED,
	EXPORTS
};

static struct shim_context *ctx;
static struct shim_export *exps[EXPORTS];
static struct handle handles[EXPORTS];

static void prepare(void)
{
	static const char metadata[SHIM_METADATA_MAX];
	void *buf;

	fuzz_isolate();
	odd_files_open();
	ctx = fuzz_context();
	REQUIRE(!shim_mem_alloc(ctx, 64 * KIB, NULL, &buf));
	for (int i = 0; i < EXPORTS; i++) {
		const struct shim_export_opts opts = {
			.struct_size = sizeof(opts),
			.metadata = metadata,
			.metadata_len = i == WITH_METADATA ? sizeof(metadata) :
							     0,
		};

		REQUIRE(!shim_export_mem(ctx, buf, 64 * KIB, &opts, &exps[i]));
		REQUIRE(!handle_decode(shim_export_handle(exps[i]),
				       &handles[i]));
		if (i >= REVOKED)
			REQUIRE(!shim_export_revoke(exps[i]));
		if (i == RELEASED)
			REQUIRE(!shim_export_release(exps[i]));
	}
}

static bool deserves_file(const struct request *request)
{
	uint8_t proof[SECRET_SIZE];

	for (int i = 0; i < REVOKED; i++) {
		secret_mac(handles[i].key.token, &request->body,
			   sizeof(request->body), proof);
		if (request->body.generation == handles[i].key.generation &&
		    !memcmp(proof, request->proof, sizeof(proof)))
			return true;
	}
	return false;
}

static void take_request(struct input *in, struct request *request)
{
	const struct handle *named = &handles[take_byte(in) % EXPORTS];
	const struct handle *signer =
		take_chance(in, 4) ? &handles[take_byte(in) % EXPORTS] : named;

	request->body.version = SOCKET_VERSION;
	request->body.generation = named->key.generation;
	request->body.flags = take_number(in);
	take_damage(in, &request->body, sizeof(request->body));
	secret_mac(signer->key.token, &request->body, sizeof(request->body),
		   request->proof);
	take_damage(in, request, sizeof(*request));
}

/* Reads until the exporter hangs up, and returns how many files it sent. */
static unsigned int collect_files(int sock)
{
	unsigned int total = 0;
	ssize_t len;

	do {
		int fds[UNIX_FDS_MAX];
		unsigned int count = ARRAY_SIZE(fds);
		struct reply reply;

		await_readable(sock);
		len = unix_recv(sock, &reply, sizeof(reply), fds, &count);
		total += count;
		while (count)
			fd_close(fds[--count]);
	} while (len > 0);
	return total;
}

static void run(struct input *in)
{
	const int fds_at_rest = test_fd_count(0);
	union {
		char bytes[2 * KIB];
		struct request request;
	} packet = {};
	const int sock = unix_connect(&ctx->settings,
				      server_name(handles->key.exporter));
	size_t len = sizeof(packet.request);
	struct packet_fds fds = {};

	REQUIRE(sock >= 0);
	take_request(in, &packet.request);
	if (take_chance(in, 8))
		len = take_number(in) % sizeof(packet);
	take_fd_damage(in, &fds);
	packet_send(sock, &packet, len, &fds);
	/* The exporter keeps the connection of a hold table until this end goes. */
	shutdown(sock, SHUT_WR);

	if (collect_files(sock)) {
		REQUIRE(len >= sizeof(packet.request));
		REQUIRE(deserves_file(&packet.request));
		fuzz_reach("a file is given");
	} else {
		fuzz_reach("a request is refused");
	}
	fd_close(sock);
	REQUIRE(test_fd_count(0) == fds_at_rest);
}

static const char *const goals[] = { "a file is given", "a request is refused",
				     NULL };

const struct target request_target = { "request", prepare, run, goals };
