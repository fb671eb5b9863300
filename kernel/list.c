// SPDX-License-Identifier: GPL-2.0
/* Seeing inside: the listing and fdinfo. Neither shows a token. */
#include <linux/capability.h>
#include <linux/cred.h>
#include <linux/jiffies.h>
#include <linux/pid.h>
#include <linux/sched/signal.h>
#include <linux/seq_file.h>
#include <linux/uaccess.h>

#include "private.h"

/* The first version of the struct */
#define HSHIM_MIN_ENTRY_SIZE offsetofend(struct hmem_shim_entry, exporter)
#define HSHIM_MAX_ENTRY_SIZE 4096

/* What a listing needs of a handle, which may be released at any moment. */
struct hshim_snapshot {
	struct hshim_grant *grant;
	/* Lasts as long as @grant. May be NULL for an adoption. */
	const struct hshim_client *exporter;
	enum hmem_shim_entry_type type;
	u64 born;
	bool unread_event;
};

static bool hshim_is_callers(const struct hshim_client *client)
{
	return client && uid_eq(client->account->uid, current_euid());
}

static struct hshim_client *hshim_exporter_of(const struct hshim_handle *handle)
{
	/* An adoption cannot be revoked, so its buffer stays. */
	if (handle->type == HMEM_SHIM_ENTRY_ADOPTION)
		return READ_ONCE(handle->grant->buffer->exporter);
	return handle->grant->client;
}

/*
 * Finds the first handle at or after @index that the caller may see, and takes
 * a ref on its grant. A ref on any other would delay a stranger's unpinning.
 */
static bool hshim_snapshot_next(struct hshim_client *client,
				unsigned long *index, bool see_all,
				struct hshim_snapshot *snapshot)
{
	struct hshim_handle *handle;

	cond_resched();
	spin_lock(&client->lock);
	xa_for_each_start(&client->handles, *index, handle, *index) {
		if (!handle->published ||
		    !(see_all || hshim_is_callers(client) ||
		      hshim_is_callers(hshim_exporter_of(handle)))) {
			spin_unlock(&client->lock);
			cond_resched();
			spin_lock(&client->lock);
			continue;
		}
		snapshot->exporter = hshim_exporter_of(handle);
		snapshot->grant = handle->grant;
		snapshot->type = handle->type;
		snapshot->born = handle->born;
		snapshot->unread_event = !list_empty(&handle->node);
		refcount_inc(&handle->grant->ref);
		break;
	}
	spin_unlock(&client->lock);
	return handle;
}

static void hshim_describe_process(const struct hshim_client *client,
				   struct hmem_shim_process *process)
{
	struct task_struct *task = get_pid_task(client->pid, PIDTYPE_TGID);
	char comm[TASK_COMM_LEN];

	process->pid = pid_vnr(client->pid);
	process->uid = from_kuid_munged(current_user_ns(),
					client->account->uid);
	/* After an exec the task's name is that of another program. */
	if (task && !READ_ONCE(client->ended))
		get_task_comm(comm, task);
	else
		strscpy(comm, client->comm, sizeof(comm));
	strscpy_pad(process->comm, comm, sizeof(process->comm));
	if (task)
		put_task_struct(task);
}

/* Fills @entry, unless the grant holds no buffer. */
static bool hshim_describe(const struct hshim_client *owner,
			   const struct hshim_snapshot *snapshot,
			   struct hmem_shim_entry *entry)
{
	struct hshim_grant *grant = snapshot->grant;
	u64 now = get_jiffies_64();
	struct hshim_buffer *buffer;

	/* A reference to the buffer could keep it past a revoke. */
	spin_lock(&grant->lock);
	if (hshim_grant_is_cut(grant)) {
		spin_unlock(&grant->lock);
		return false;
	}
	buffer = grant->buffer;
	*entry = (struct hmem_shim_entry){
		.buffer_id = buffer->id,
		.buffer_size = hshim_buffer_size(buffer),
		.offset = hshim_grant_fd_offset(grant),
		.length = grant->length,
		.age_ms = jiffies64_to_msecs(now - snapshot->born),
		.buffer_age_ms = jiffies64_to_msecs(now - buffer->born),
		.type = snapshot->type,
		.kind = grant->kind,
		.rights = grant->rights,
		.flags = grant->flags & HSHIM_PUBLIC_FLAGS,
		.state = grant->state & ~HSHIM_STATE_UNPUBLISHED,
	};
	if (buffer->file && buffer->kind != HMEM_SHIM_KIND_SYNC_FILE)
		entry->inode = file_inode(buffer->file)->i_ino;
	if (snapshot->type == HMEM_SHIM_ENTRY_GRANT)
		entry->holders = grant->holders;
	spin_unlock(&grant->lock);

	hshim_describe_process(owner, &entry->owner);
	if (snapshot->exporter)
		hshim_describe_process(snapshot->exporter, &entry->exporter);
	return true;
}

/* Lists from @index on. Sets out_cursor if an entry does not fit. */
static int hshim_list_client(struct hmem_shim_list *cmd,
			     struct hshim_client *client, u32 client_index,
			     unsigned long index, bool see_all)
{
	size_t size = min_t(size_t, cmd->entry_size,
			    sizeof(struct hmem_shim_entry));
	struct hshim_snapshot snapshot;
	struct hmem_shim_entry entry;
	void __user *to;
	bool visible;

	for (; hshim_snapshot_next(client, &index, see_all, &snapshot);
	     index++) {
		visible = hshim_describe(client, &snapshot, &entry);
		hshim_grant_put(snapshot.grant);
		if (fatal_signal_pending(current))
			return -EINTR;
		if (!visible)
			continue;
		if (cmd->out_count == cmd->capacity) {
			cmd->out_cursor = (u64)client_index << 32 | index;
			break;
		}

		to = u64_to_user_ptr(cmd->entries) +
		     (size_t)cmd->out_count++ * cmd->entry_size;
		if (copy_to_user(to, &entry, size) ||
		    clear_user(to + size, cmd->entry_size - size))
			return -EFAULT;
	}
	return 0;
}

int hshim_list_ioctl(struct hshim_ucmd *ucmd)
{
	bool see_all = ns_capable_noaudit(&init_user_ns, CAP_SYS_ADMIN);
	struct hmem_shim_list *cmd = ucmd->cmd;
	u32 first = upper_32_bits(cmd->cursor);
	struct hshim_client *client;
	unsigned long index;
	int ret;

	if (!cmd->capacity || cmd->entry_size < HSHIM_MIN_ENTRY_SIZE ||
	    cmd->entry_size > HSHIM_MAX_ENTRY_SIZE)
		return -EINVAL;

	/* Clients are numbered from 1, so no cursor is 0. */
	for (index = first; !cmd->out_cursor; index++) {
		client = hshim_client_next(&index);
		if (!client)
			break;
		ret = hshim_list_client(cmd, client, index,
					index == first ? (u32)cmd->cursor : 0,
					see_all);
		hshim_client_put(client);
		if (ret)
			return ret;
		if (fatal_signal_pending(current))
			return -EINTR;
	}
	return hshim_respond(ucmd);
}

void hshim_show_fdinfo(struct seq_file *m, struct file *file)
{
	struct hshim_client *client = file->private_data;
	unsigned int grants = 0, imports = 0, events = 0;
	u64 granted = 0, imported = 0;
	struct hshim_snapshot snapshot;
	unsigned long index;

	for (index = 0; hshim_snapshot_next(client, &index, true, &snapshot);
	     index++) {
		if (snapshot.type == HMEM_SHIM_ENTRY_GRANT) {
			grants++;
			granted += snapshot.grant->length;
		} else {
			imports++;
			imported += snapshot.grant->length;
		}
		events += snapshot.unread_event;
		hshim_grant_put(snapshot.grant);
	}

	seq_printf(m, "hmem-shim-client:\t%u\n", client->index);
	seq_printf(m, "hmem-shim-ended:\t%d\n", READ_ONCE(client->ended));
	seq_printf(m, "hmem-shim-grants:\t%u\n", grants);
	seq_printf(m, "hmem-shim-granted-bytes:\t%llu\n", granted);
	seq_printf(m, "hmem-shim-imports:\t%u\n", imports);
	seq_printf(m, "hmem-shim-imported-bytes:\t%llu\n", imported);
	seq_printf(m, "hmem-shim-unread-events:\t%u\n", events);
}
