"""When a target that has lost its traffic is due for a trial. Without one, it could never be seen to improve.

A target that is passed over earns credit in seconds, and gets a request once the credit covers that request's cost
there. So short requests make the trials. They come half as often each time, down to the rate that the budget pays for.
"""

from math import ldexp

_BUDGET = 0.02  # This share of all the seconds that requests take may go into trials.
_FIRST_TRIAL_AFTER = 25  # This many requests pass, on average, before a target's first trial.
_TRIALS_WORTH_A_CALIBRATION = 4


class TrialAccount:
    def __init__(self) -> None:
        self.credit_s = 0.0
        self.trials = 0  # It has had this many since it last won a request on merit.

    def passed_over(self, own_cost_s: float, best_finish_s: float, losers: int) -> None:
        """The targets that lost this request share the credit."""
        budget_s = _BUDGET * best_finish_s
        backed_off_s = ldexp(own_cost_s / _FIRST_TRIAL_AFTER, -self.trials)
        self.credit_s += max(budget_s, backed_off_s) / losers

    def chosen(self, *, as_trial: bool) -> None:
        self.credit_s = 0.0
        self.trials = self.trials + 1 if as_trial else 0

    def calibrated(self) -> None:
        """A target that a benchmark has measured needs no early trials."""
        self.trials = _TRIALS_WORTH_A_CALIBRATION

    def engine_restarted(self) -> None:
        self.trials = 0
