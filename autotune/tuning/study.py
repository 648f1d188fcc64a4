"""A run's Optuna studies, kept in step with its measurements."""

from optuna.samplers import BaseSampler

from autotune.runs.session import Session


class RunStudy:
    """One for each start of a run. All its searches ask and tell through it."""

    def __init__(self, session: Session, sampler: BaseSampler | None = None) -> None:
        self._session, self._sampler = session, sampler

    def close(self) -> None:
        """Leave the journal equal to the measurements."""
