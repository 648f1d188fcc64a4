"""How the ranks of `compare --in-job` come to one decision, and the schedule that it holds.

Each rank posts what its communicators did to the job's torch store. The last to post judges them
all. A decision is made by one compare-and-set, so whoever gets there first decides for all: the
judge, or a rank that has waited too long and says no. No time of a step has a part in it.
"""

from __future__ import annotations

import contextlib
import json
import random
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

DEFAULT, PROFILE = 0, 1
"""Places in the rules file. The variants follow."""
CONTROL = -1
"""An arm that has the default's rules."""
VARIANTS_A_ROUND = 2
LEAST_SHARE = 0.1
"""Of NCCL's estimated time for the ruled calls: what a variant must change, and must keep."""

Vote = list[dict[str, Any]]
"""A rank's communicators, as `autotune_end_step` in the plugin's schedule.c gives them."""
Decision = dict[str, Any]

_UNEQUAL = "its ranks had made different calls when their steps ended"
_UNNAMED = "it is mistaken for another of its size, which NCCL 2.28 or later would tell apart"
_UNSTEADY = (
    "its calls differ from step to step, as they do with skipped steps or a background thread"
)
_NO_CALLS = (
    "NCCL asked its tuner about no call in the last step. It asks about none in a replayed CUDA "
    "graph, and about no send, receive or alltoall"
)


def refusal(why: str, *, is_final: bool = False) -> Decision:
    return {"refused": why, "is_final": is_final}


def key_of(communicator: Mapping[str, Any]) -> str:
    """Before NCCL 2.28 the id is 0, so all communicators of one shape share a key."""
    return "{id}/{nodes}/{ranks}".format(**communicator)


def judge(votes: Sequence[Vote], *, takes_part: bool) -> Decision:
    """Which communicators switch, and among which sets. Without `takes_part` it is all or none."""
    if absent := [rank for rank, vote in enumerate(votes) if not vote]:
        return refusal(
            f"NCCL has not loaded the plugin and its rules on {len(absent)} of {len(votes)} "
            f"ranks, such as rank {absent[0]}. The job must use NCCL 2.22 or later, and must not "
            "have an `autotune run` or a NCCL_TUNER_PLUGIN of its own inside"
        )
    members: dict[str, dict[int, Vote]] = defaultdict(lambda: defaultdict(list))
    for rank, vote in enumerate(votes):
        for communicator in vote:
            members[key_of(communicator)][rank].append(communicator)
    chosen, left, switched = [], [], []
    for key, by_rank in sorted(members.items()):
        ruled = [each for own in by_rank.values() for each in own if each["ruled"]]
        if not ruled:
            continue
        held = [each for each in ruled if each["held"]]
        why = _objection(list(by_rank.values()))
        if held and not why:
            chosen.append(key)
            switched += held
        if why or len(held) < len(ruled):
            left.append(f"on a communicator of {ruled[0]['ranks']} ranks, {why or _UNSTEADY}")
    left = list(dict.fromkeys(left))
    if chosen and (takes_part or not left):
        return {"keys": chosen, "left": left, "variants": _distinct_variants(switched)}
    if left:
        return refusal("; ".join(left))
    has_calls = any(each["calls"] for vote in votes for each in vote)
    return refusal("no rule applies to the calls of the last step" if has_calls else _NO_CALLS)


def _objection(by_rank: Sequence[Vote]) -> str | None:
    """Why the communicators of one key cannot switch.

    Those that share a key are matched by the order of their creation, the unsteady ones too.
    Otherwise two with the same calls could pass for each other, each on another rank.
    """
    states = [
        [(c["asked"], c["pattern"]) if c["held"] else None for c in own if c["asked"]]
        for own in by_rank
    ]
    if not all(map(any, states)):
        return _UNSTEADY
    first = by_rank[0][0]
    if any(own != states[0] for own in states):
        return _UNEQUAL if first["id"] else f"{_UNEQUAL}, or {_UNNAMED}"
    if sum(c["held"] for own in by_rank for c in own) % first["ranks"]:
        return "some members are not ranks of this torch job"
    return None


def _distinct_variants(communicators: Vote) -> list[int]:
    """The sets that step time could tell both from the default and from the whole profile."""
    ruled, changed = (
        [sum(column) for column in zip(*(each[key] for each in communicators))]
        for key in ("ruled_ns", "changed_ns")
    )
    least = max(LEAST_SHARE * ruled[PROFILE], 1)
    return [s for s in range(PROFILE + 1, len(ruled)) if min(ruled[s], changed[s]) >= least]


def schedule(variants: Sequence[int], blocks: int, seed: int) -> list[list[int]]:
    """Rounds of arms in shuffled order, as many as fit into so many blocks.

    The verdict is about the profile, so it has as many blocks as both defaults. The variants take
    turns at the rest, each for two rounds, since a choice among them is made on every other round.
    """
    shuffler, places = random.Random(seed), min(len(variants), VARIANTS_A_ROUND)
    rounds = []
    for number in range(blocks // (4 + places)):
        arms = [DEFAULT, CONTROL, PROFILE, PROFILE]
        arms += [variants[(number // 2 * places + at) % len(variants)] for at in range(places)]
        shuffler.shuffle(arms)
        rounds.append(arms)
    return rounds


class Meeting:
    """One attempt to agree, through keys of its own in the store."""

    def __init__(self, store: Any, name: str, rank: int, world: int) -> None:
        self._store, self._name, self._rank, self._world = store, name, rank, world
        self._outcome = f"{name}/decision"

    def post(self, vote: Vote) -> list[Vote] | None:
        """Gives all votes to the rank that posts the last."""
        self._store.set(f"{self._name}/{self._rank}", json.dumps(vote))
        if self._store.add(f"{self._name}/votes", 1) != self._world:
            return None
        return [json.loads(self._store.get(f"{self._name}/{r}")) for r in range(self._world)]

    def wait(self, patience_s: float) -> None:
        deadline, pause_s = time.monotonic() + patience_s, 0.001
        while not self._store.check([self._outcome]) and time.monotonic() < deadline:
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, 0.05)

    def settle(self, proposal: Decision) -> Decision:
        """The first proposal that any rank made. It raises if that cannot be learned."""
        arguments = self._outcome, "", json.dumps(proposal)
        with contextlib.suppress(Exception):  # It can be repeated without harm.
            return dict(json.loads(self._store.compare_set(*arguments)))
        return dict(json.loads(self._store.compare_set(*arguments)))
