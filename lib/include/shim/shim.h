/* SPDX-License-Identifier: MIT */
/* All of libshim. Start with common.h, which has the conventions. */
#ifndef SHIM_SHIM_H
#define SHIM_SHIM_H

#include <shim/common.h>
#include <shim/context.h>
#include <shim/drm.h>
#include <shim/endpoint.h>
#include <shim/event.h>
#include <shim/ipc.h>
#include <shim/list.h>
#include <shim/mem.h>
#include <shim/message.h>
#include <shim/owner.h>
#include <shim/rma.h>
#include <shim/share.h>
#include <shim/value.h>

#endif
