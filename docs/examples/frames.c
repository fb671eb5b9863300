// SPDX-License-Identifier: MIT
/*
 * A producer recycles a few frames among several consumers, without a copy and
 * without a reply from them. One consumer is slow, and one is killed while it
 * holds a frame. It needs the module, which counts the imports.
 *
 * Each consumer has its own export of each frame. With one export for all, a
 * consumer that died before importing would look like one that is late.
 */
#include <poll.h>
#include <shim/shim.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
	STEADY,
	SLOW,
	KILLED,
	CONSUMERS
};
enum {
	BUFFERS = 4,
	FRAMES = 40
};

/* NV12. It travels with the buffer, as the export's metadata. */
struct layout {
	uint32_t stride, height, chroma_offset;
};

struct notice {
	struct shim_handle handle;
	int number;
};

struct loan {
	struct shim_export *exp;
	bool out;
};

static struct shim_context *ctx;
static struct loan loans[BUFFERS][CONSUMERS];
/* The consumers' sockets, and then the context's events. */
static struct pollfd fds[CONSUMERS + 1];

static int check(int result)
{
	if (result >= 0)
		return result;
	fprintf(stderr, "%s\n", shim_last_error());
	exit(1);
}

static bool is_intact(struct shim_import *imp, int number)
{
	struct shim_import_info info = { .struct_size = sizeof(info) };
	const uint8_t *pixels = shim_import_ptr(imp);
	struct layout layout;
	bool intact;

	check(shim_import_query(imp, &info));
	memcpy(&layout, info.metadata, sizeof(layout));
	check(shim_mem_begin_access(ctx, pixels, SHIM_ACCESS_READ, -1));
	intact = pixels[0] == number && pixels[layout.chroma_offset] == 128;
	check(shim_mem_end_access(ctx, pixels, SHIM_ACCESS_READ));
	return intact;
}

static int consume(int who, int socket)
{
	struct notice notice;
	int intact = 0;

	check(shim_context_open(NULL, &ctx));
	while (recv(socket, &notice, sizeof(notice), 0) == sizeof(notice)) {
		struct shim_import *imp;

		/* After the first round, the mapping comes from the cache. */
		check(shim_import_open(ctx, &notice.handle, NULL, &imp));
		if (who == SLOW)
			usleep(2000);
		if (who == KILLED && notice.number == 5)
			raise(SIGKILL);
		intact += is_intact(imp, notice.number);
		check(shim_import_release(imp));
	}
	printf("consumer %d: %d intact frames\n", who, intact);
	return check(shim_context_close(ctx));
}

static bool is_out(int buffer)
{
	for (int who = 0; who < CONSUMERS; who++)
		if (loans[buffer][who].out && fds[who].fd >= 0)
			return true;
	return false;
}

static void await_return(int buffer)
{
	struct shim_event event = { .struct_size = sizeof(event) };

	while (is_out(buffer)) {
		poll(fds, CONSUMERS + 1, -1);
		while (shim_event_read(ctx, &event, 0) == 0)
			if (event.type == SHIM_EVENT_IDLE)
				((struct loan *)event.user_data)->out = false;
		for (int who = 0; who < CONSUMERS; who++) {
			if (!fds[who].revents)
				continue;
			printf("consumer %d: gone\n", who);
			close(fds[who].fd);
			fds[who].fd = -1;
		}
	}
}

static void produce(void)
{
	const struct layout layout = { 640, 480, 640 * 480 };
	const size_t size = (size_t)layout.chroma_offset * 3 / 2;
	const struct shim_mem_opts mem = { .struct_size = sizeof(mem),
					   .kind = SHIM_MEM_DMABUF };
	struct shim_export_opts opts = {
		.struct_size = sizeof(opts),
		/* A writable dma-buf's file cannot be made read-only. */
		.flags = SHIM_EXPORT_NOTIFY_IDLE | SHIM_EXPORT_WIDEN_ACCESS,
		.access = SHIM_ACCESS_READ,
		.metadata = &layout,
		.metadata_len = sizeof(layout),
	};
	void *buffers[BUFFERS];

	check(shim_context_open(NULL, &ctx));
	fds[CONSUMERS].fd = check(shim_event_fd(ctx));
	fds[CONSUMERS].events = POLLIN;
	for (int i = 0; i < BUFFERS; i++) {
		check(shim_mem_alloc(ctx, size, &mem, &buffers[i]));
		for (int who = 0; who < CONSUMERS; who++) {
			opts.user_data = &loans[i][who];
			check(shim_export_mem(ctx, buffers[i], size, &opts,
					      &loans[i][who].exp));
		}
	}

	for (int number = 0; number < FRAMES; number++) {
		const int i = number % BUFFERS;

		await_return(i);
		check(shim_mem_begin_access(ctx, buffers[i], SHIM_ACCESS_WRITE,
					    -1));
		memset(buffers[i], 128, size);
		memset(buffers[i], number, layout.chroma_offset);
		check(shim_mem_end_access(ctx, buffers[i], SHIM_ACCESS_WRITE));

		for (int who = 0; who < CONSUMERS; who++) {
			const struct notice notice = {
				*shim_export_handle(loans[i][who].exp), number
			};

			loans[i][who].out = send(fds[who].fd, &notice,
						 sizeof(notice),
						 MSG_NOSIGNAL) > 0;
		}
	}

	for (int i = 0; i < BUFFERS; i++) {
		await_return(i);
		for (int who = 0; who < CONSUMERS; who++)
			check(shim_export_release(loans[i][who].exp));
		check(shim_mem_free(ctx, buffers[i]));
	}
	check(shim_context_close(ctx));
}

int main(void)
{
	for (int who = 0; who < CONSUMERS; who++) {
		int pair[2];

		if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair)) {
			perror("socketpair");
			return 1;
		}
		fds[who].fd = pair[0];
		if (fork() == 0) {
			for (int i = 0; i <= who; i++)
				close(fds[i].fd);
			return consume(who, pair[1]);
		}
		close(pair[1]);
	}
	produce();
	for (int who = 0; who < CONSUMERS; who++)
		close(fds[who].fd);
	while (wait(NULL) > 0)
		continue;
	return 0;
}
