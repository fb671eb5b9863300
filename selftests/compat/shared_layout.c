// SPDX-License-Identifier: GPL-2.0
/* What two processes must agree on, checked also where no tape can be played. */
#include "path/shm/layout.h"
#include "path/tcp/header.h"
#include "proto/wire.h"
#include "share/table.h"
#ifdef HAVE_VERBS
#include "path/verbs/layout.h"
#include "path/verbs/verbs.h"
#endif

#define FROZEN(condition) _Static_assert(condition, "this needs a new version")
#define AT(type, field, offset) FROZEN(offsetof(struct type, field) == (offset))

FROZEN(FRAME_CREDIT == 6 && FRAME_KEY == 7 && FRAME_WRITTEN == 8 &&
       FRAME_REWIND == 9 && FRAME_RECALL == 10 && FRAME_RETURN == 11);
FROZEN(WIRE_OFFER == 0x08 && WIRE_PINNING == 0x20 && WIRE_KEY_ONLY == 0x40);
FROZEN(TINY_MAX == 256 && EAGER_MAX == 65536 && CREDIT_FLOOR == 65536);
AT(wire_start, offer_offset, 16);

FROZEN(TCP_FRAME_ASK_ACK == 0xff && TCP_MESSAGE_MAX == 16384 &&
       TCP_PIECE_MAX == 1048576);

FROZEN(SHM_SLOTS == 256 && SHM_INLINE_MAX == 32 && SHM_PIECE_MAX == 32768);
FROZEN(SHM_BELL_WATCHED == 0 && SHM_BELL_POLLED == 1 && SHM_BELL_ARMED == 2 &&
       SHM_BELL_ARMED_FOR_ROOM == 3);
AT(shm_segment, slots[1], 16384);
AT(shm_segment, signals[0].bell, 32768);
AT(shm_segment, signals[0].flag, 32772);
AT(shm_segment, signals[0].consumed, 32896);
AT(shm_segment, signals[1].bell, 33024);
AT(shm_segment, leases[0], 33280);
AT(shm_segment, leases[1], 35328);
AT(shm_knock, flags, 8);
FROZEN(SHM_FLAGS == 448);

/* The pidfd route reads these straight from the exporter. */
FROZEN(FORM_FILE == 1 && FORM_BLOB == 2 && FORM_WINDOW == 3 && FORM_COPY == 4 &&
       FORM_FENCE == 5);
AT(handle, pid, 72);
AT(handle, uid, 76);
AT(handle, file_fd, 80);
AT(handle, table_fd, 84);
AT(handle, pid_ns, 88);
AT(handle, net_ns, 96);
AT(handle, runtime_dir, 104);
AT(handle, boot_id, 112);
AT(handle, uuid, 128);
AT(handle, table_token, 144);
AT(table_page, records_fd, 16);
AT(table_page, lifeline_fd, 20);
AT(table_page, lifeline_inode, 24);
AT(table_page, sentinel, 32);
AT(table_page, ended_count, 64);
AT(table_page, ended, 72);
AT(record, file_fd, 16);
AT(record, description, 24);

#ifdef HAVE_VERBS
FROZEN(NOTE_LINK == 1 && NOTE_REFUSED == 2 && NOTE_LANE_OFFERED == 3 &&
       NOTE_LANE_JOINED == 4 && NOTE_LANE_SINK_LEFT == 5 &&
       NOTE_LANE_SOURCE_LEFT == 6);
AT(verbs_note, number, 4);
AT(verbs_note, ring_addr, 8);
AT(verbs_note, queue.number, 16);
AT(verbs_note, queue.first_packet, 20);
AT(verbs_note, port.gid, 24);
AT(verbs_note, port.lid, 40);
AT(verbs_note, port.mtu, 42);
AT(verbs_note, port.link_layer, 43);
AT(verbs_note, ring_key, 44);
AT(verbs_note, ring_size, 48);
AT(verbs_note, takes_bulk, 52);
FROZEN(UNIT == 64 && RECEIVES == 128 && IMM_UNITS_MASK == 0xfff &&
       IMM_ROOM_SHIFT == 12 && IMM_CREDITS_SHIFT == 24);
FROZEN(sizeof(struct header) == 32);
AT(header, flags, 1);
AT(header, len, 4);
AT(header, arg, 8);
#endif
