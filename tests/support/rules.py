"""Rules for property tests."""

from itertools import pairwise

from hypothesis import strategies as st

from autotune.core.config import Config
from autotune.profile.model import Rule


@st.composite
def rule_lists(draw, algorithms=("ring", "rabenseifner")):
    """Rules of one collective and scale that touch or leave gaps, up to 40 bytes."""
    edges = sorted(draw(st.sets(st.integers(0, 40), max_size=7)))
    return tuple(
        Rule(
            collective="allreduce",
            nodes=1,
            ranks=4,
            min_bytes=start,
            max_bytes=end - 1,
            config=Config({"algorithm": name}),
        )
        for start, end in pairwise(edges)
        if (name := draw(st.sampled_from([*algorithms, None])))
    )
