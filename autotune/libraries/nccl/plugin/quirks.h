/* Where the NCCL that is running would make a rule do something that was never confirmed. */
#ifndef AUTOTUNE_QUIRKS_H
#define AUTOTUNE_QUIRKS_H

#include "nccl_abi.h"

/* From 2.31 an average is offered PAT too where each node has one rank, so nothing shows a sum. */
int may_average_with_pat(const Setup *setup);

/* From 2.29 to 2.30 NCCL asks about a call before it weighs a symmetric kernel, and runs that
 * kernel if the answer is LL. Nothing tells that question from the call's own. This gives the one
 * case in which a tuner can know that it is asked: NCCL_SYM_NOWIN_ENABLE, on one node. NCCL also
 * asks with one of a call's two buffers in a symmetric window, before 2.29.7 with both, and in
 * 2.29.2 and 2.29.3 with plain buffers on NVLink. An audit counts such a call twice. */
int ll_may_turn_symmetric(const Setup *setup);

#endif
