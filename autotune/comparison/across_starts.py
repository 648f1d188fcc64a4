"""`compare` as one function, for the command line and for Python."""

from collections.abc import Callable, Sequence
from pathlib import Path

from autotune.comparison.bundle import save_bundle
from autotune.comparison.job import Experiment
from autotune.comparison.results import Comparison
from autotune.comparison.runs import parse_metric
from autotune.comparison.variations import variants_of
from autotune.core.errors import InputError
from autotune.core.files import check_is_new
from autotune.core.units import parse_duration_s
from autotune.profile.model import Profile
from autotune.workloads.card import Card, load_card


def compare_starts(
    profile: Profile,
    command: Sequence[str],
    *,
    pairs: int = 6,
    metric: str | None = None,
    higher_is_better: bool = False,
    warmup: int | None = None,
    vary: Sequence[str] = (),
    timeout: str = "1h",
    nodes: int | None = None,
    bundle: Path | None = None,
    card: Path | None = None,
    say: Callable[[str], None] = lambda _: None,
) -> Comparison:
    """Start the job with and without the profile, in pairs. `say` gets warnings and progress."""
    if not command or pairs < 2:
        raise InputError("a comparison needs a command, and 2 pairs or more.")
    if card and not bundle:
        raise InputError("--card is only for a bundle. Add --bundle DIR, or drop it.")
    if bundle:
        check_is_new(bundle, "--bundle")
    own_card = load_card(card) if card else Card()
    experiment = Experiment(
        profile=profile,
        variants=variants_of(command, vary),
        metric=parse_metric(metric, higher_is_better, warmup),
        pairs=pairs,
        limit_s=parse_duration_s(timeout),
        nodes=nodes,
        keep_traces=bundle is not None,
    )
    with experiment.run(say) as results:
        comparison = Comparison(experiment, results)
        if bundle:
            save_bundle(bundle, comparison, own_card)
            say(f"Saved the bundle in {bundle}.")
    return comparison
