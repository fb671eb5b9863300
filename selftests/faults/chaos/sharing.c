// SPDX-License-Identifier: GPL-2.0
/*
 * Exports and imports. Each worker has one export on the board, whose serial
 * gives its bytes. An import is checked when taken, and again when released.
 */
#include <inttypes.h>

#include "faults/chaos/worker.h"

#define HELD 3
#define IMPORT_TIMEOUT_MS 20

static struct buffer exported;
static struct shim_export *export;

static struct held {
	struct shim_import *imp;
	uint64_t serial;
	bool had_event;
} held[HELD];

/* What was last read from each seat, to be tried again when it is stale. */
static struct offer {
	uint64_t serial;
	struct shim_handle handle;
} offers[SEATS_MAX];

static size_t length_of(uint64_t serial)
{
	return 1 + scramble(serial) % (128 * KIB);
}

static bool is_withdrawn(uint64_t serial)
{
	const unsigned int life = serial >> 32;

	return me.board->seat[seat_of(life)].handle.serial != serial ||
	       life_has_ended(life);
}

static void withdraw(void)
{
	me.seat->handle.serial = 0;
	MUST(!shim_export_release(export));
	export = NULL;
	buffer_free(&exported);
}

void sharing_export_anew(void)
{
	static uint32_t exports;
	const uint64_t serial = (uint64_t)me.life << 32 | ++exports;
	const struct shim_export_opts opts = {
		.struct_size = sizeof(opts),
		.flags = SHIM_EXPORT_WIDEN_RANGE,
		.metadata = &serial,
		.metadata_len = sizeof(serial),
	};
	const size_t len = length_of(serial);

	withdraw();
	buffer_make_exportable(&exported, len);
	buffer_fill(&exported, len, serial);
	MUST(!shim_export_mem(me.ctx, exported.ptr, len, &opts, &export));
	notice_post(&me.seat->handle, serial, shim_export_handle(export),
		    SHIM_HANDLE_SIZE);
}

static void check_held(const struct held *entry)
{
	struct shim_import_info info = { .struct_size = sizeof(info) };

	MUST(!shim_import_query(entry->imp, &info));
	MUST(info.len == length_of(entry->serial));
	MUST(info.metadata_len == sizeof(entry->serial));
	MUST(!memcmp(info.metadata, &entry->serial, info.metadata_len));
	import_check_bytes(entry->imp, info.len, entry->serial);
}

static void release(struct held *entry)
{
	if (entry->imp)
		check_held(entry);
	MUST(!shim_import_release(entry->imp));
	*entry = (struct held){};
}

static void read_events(void)
{
	struct shim_event event = { .struct_size = sizeof(event) };
	int err;

	while (!(err = shim_event_read(me.ctx, &event, 0))) {
		struct held *entry = event.user_data;

		MUST(entry && entry->imp == event.imp && !entry->had_event);
		MUST(is_withdrawn(entry->serial));
		entry->had_event = true;
	}
	MUST(err == -EAGAIN);
}

static bool is_explained(int err, uint64_t serial)
{
	/* The socket route needs an exporter that runs, in this namespace. */
	if (err == -ETIMEDOUT)
		return true;
	if (err == -ECONNREFUSED)
		return host_of(seat_of(serial >> 32)) !=
		       host_of(seat_of(me.life));
	return err == -ESTALE && is_withdrawn(serial);
}

void sharing_import_one(void)
{
	const unsigned int seat = roll(me.board->seats);
	struct held *entry = &held[roll(HELD)];
	struct offer *offer = &offers[seat];
	const struct shim_import_opts opts = {
		.struct_size = sizeof(opts),
		.timeout_ms = IMPORT_TIMEOUT_MS,
		.user_data = entry,
	};
	bool was_dead;
	int err;

	/*
	 * The first seat checks that dead peers leave nothing. What it cached of
	 * its own exporter, which lives, would look the same.
	 */
	if (!seat && !seat_of(me.life))
		return;
	if (!roll(4))
		read_events();
	release(entry);
	if (!offer->serial || roll(4))
		offer->serial = notice_read(&me.board->seat[seat].handle,
					    &offer->handle, SHIM_HANDLE_SIZE);
	if (!offer->serial)
		return;

	was_dead = me.board->seat[seat].reaped >= offer->serial >> 32;
	err = shim_import_open(me.ctx, &offer->handle, &opts, &entry->imp);
	count(TOTAL_OPERATIONS, 1);
	count(err ? TOTAL_FAILED : TOTAL_IMPORTS, 1);
	if (err) {
		CHECK(is_explained(err, offer->serial),
		      "nothing explains \"%s\" from export %#" PRIx64,
		      strerror(-err), offer->serial);
		return;
	}
	CHECK(!was_dead, "export %#" PRIx64 " outlived its process",
	      offer->serial);
	entry->serial = offer->serial;
	check_held(entry);
}

void sharing_close(void)
{
	for (int i = 0; i < HELD; i++)
		release(&held[i]);
	withdraw();
}
