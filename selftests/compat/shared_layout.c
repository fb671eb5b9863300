// SPDX-License-Identifier: GPL-2.0
/* What a handle's version also covers, since importers read it in place. */
#include "share/holds.h"

#define FROZEN(condition) _Static_assert(condition, "this needs a new version")
#define AT(type, field, offset) FROZEN(offsetof(struct type, field) == (offset))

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
AT(table_page, liveness_fd, 20);
AT(table_page, liveness_inode, 24);
AT(table_page, robust_futex, 32);
AT(table_page, registration_fd, 36);
AT(table_page, registration_inode, 40);
AT(table_page, importer_count, 48);
AT(table_page, ended_count, 64);
AT(table_page, ended, 72);
AT(record, file_fd, 16);
AT(record, description, 24);
AT(hold_table, log, 8);
AT(hold_table, holds, 4104);
