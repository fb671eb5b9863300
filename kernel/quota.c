// SPDX-License-Identifier: GPL-2.0
/* Per-user quotas. */
#include <linux/cred.h>
#include <linux/hashtable.h>
#include <linux/moduleparam.h>
#include <linux/sched/user.h>
#include <linux/slab.h>

#include "private.h"

unsigned int hshim_limits[HSHIM_NR_QUOTAS] __read_mostly = {
	[HSHIM_QUOTA_CLIENTS] = 8192,	[HSHIM_QUOTA_BUFFERS] = 262144,
	[HSHIM_QUOTA_GRANTS] = 262144,	[HSHIM_QUOTA_IMPORTS] = 1048576,
	[HSHIM_QUOTA_EVENTS] = 1048576,
};

module_param_named(max_clients, hshim_limits[HSHIM_QUOTA_CLIENTS], uint, 0644);
MODULE_PARM_DESC(max_clients, "Opens of the device per user");
module_param_named(max_buffers, hshim_limits[HSHIM_QUOTA_BUFFERS], uint, 0644);
MODULE_PARM_DESC(max_buffers, "Exported or adopted buffers per user");
module_param_named(max_grants, hshim_limits[HSHIM_QUOTA_GRANTS], uint, 0644);
MODULE_PARM_DESC(max_grants, "Grants per user");
module_param_named(max_imports, hshim_limits[HSHIM_QUOTA_IMPORTS], uint, 0644);
MODULE_PARM_DESC(max_imports, "Imports per user");
module_param_named(max_events, hshim_limits[HSHIM_QUOTA_EVENTS], uint, 0644);
MODULE_PARM_DESC(max_events, "Event slots per user");

static DEFINE_MUTEX(hshim_accounts_lock);
static DEFINE_HASHTABLE(hshim_accounts, 6);

struct hshim_account *hshim_account_get(kuid_t uid)
{
	struct hshim_account *account;

	mutex_lock(&hshim_accounts_lock);
	hash_for_each_possible(hshim_accounts, account, node, __kuid_val(uid)) {
		if (uid_eq(account->uid, uid)) {
			refcount_inc(&account->ref);
			goto unlock;
		}
	}

	account = kzalloc(sizeof(*account), GFP_KERNEL_ACCOUNT);
	if (account) {
		refcount_set(&account->ref, 1);
		account->uid = uid;
		hash_add(hshim_accounts, &account->node, __kuid_val(uid));
	}
unlock:
	mutex_unlock(&hshim_accounts_lock);
	return account;
}

void hshim_account_put(struct hshim_account *account)
{
	int i;

	if (!refcount_dec_and_mutex_lock(&account->ref, &hshim_accounts_lock))
		return;
	hash_del(&account->node);
	mutex_unlock(&hshim_accounts_lock);

	for (i = 0; i < HSHIM_NR_QUOTAS; i++)
		WARN_ON_ONCE(atomic_read(&account->used[i]));
	kfree(account);
}

static struct hmem_shim_quota hshim_quota_read(struct hshim_account *account,
					       enum hshim_quota quota)
{
	return (struct hmem_shim_quota){
		.used = atomic_read(&account->used[quota]),
		.limit = READ_ONCE(hshim_limits[quota]),
	};
}

int hshim_info_ioctl(struct hshim_ucmd *ucmd)
{
	struct hshim_account *account = ucmd->client->account;
	struct hmem_shim_info *cmd = ucmd->cmd;
	u64 locked = atomic_long_read(&current_user()->locked_vm);

	cmd->out_abi_version = HMEM_SHIM_ABI_VERSION;
	cmd->out_max_metadata = HMEM_SHIM_MAX_METADATA;
	cmd->out_max_batch = HMEM_SHIM_MAX_BATCH;
	cmd->out_max_segments = HMEM_SHIM_MAX_SEGMENTS;
	cmd->out_locked_bytes = locked << PAGE_SHIFT;
	cmd->out_clients = hshim_quota_read(account, HSHIM_QUOTA_CLIENTS);
	cmd->out_buffers = hshim_quota_read(account, HSHIM_QUOTA_BUFFERS);
	cmd->out_grants = hshim_quota_read(account, HSHIM_QUOTA_GRANTS);
	cmd->out_imports = hshim_quota_read(account, HSHIM_QUOTA_IMPORTS);
	cmd->out_events = hshim_quota_read(account, HSHIM_QUOTA_EVENTS);
	return hshim_respond(ucmd);
}
