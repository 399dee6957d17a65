"""What sending a request to a target would cost, in seconds: to itself, and to everyone else there.

There is one function for each part of the cost, as there is one item for each in docs/routing.md.
"""

from msgspec import Struct

from gateway.routing.prediction.occupancy import Occupancy
from gateway.routing.prediction.prefix import PrefixMatch
from gateway.routing.prediction.work import Rates, Work
from gateway.routing.prediction.workload import Demand

_MAX_KNOCK_ON = 3.0  # Clients that wait for their replies send less when they are delayed, which ends the knock-on.
_NOISY_SLOWDOWN = 1.5  # Open requests are often this late by chance, so only the slowdown beyond it counts.


class Swap(Struct, frozen=True):
    """What it takes to get a stopped engine serving. `swaps.group` works it out."""

    ready_in_s: float = 0.0  # This covers the turns of the others in its group, their drain and stop, and its own load.
    delay_to_others_s: float = 0.0


NO_SWAP = Swap()


class Estimate(Struct, frozen=True, kw_only=True):
    swap_s: float = 0.0
    wait_s: float
    cold_start_s: float
    prefill_s: float
    decode_s: float
    delay_to_others_s: float
    later_turns_s: float

    match: PrefixMatch
    uncached_tokens: float
    start_work: Work  # This is the work before the first token, apart from prefills.

    @property
    def ttft_s(self) -> float:
        return self.swap_s + self.wait_s + self.cold_start_s + self.prefill_s

    @property
    def finish_s(self) -> float:
        return self.ttft_s + self.decode_s

    @property
    def cost_s(self) -> float:
        return self.finish_s + self.delay_to_others_s + self.later_turns_s

    def parts(self) -> dict[str, float]:
        """The parts that add up to the cost, as a request's explanation names them."""
        return {
            "swap_s": self.swap_s,
            "wait_s": self.wait_s,
            "cold_start_s": self.cold_start_s,
            "prefill_s": self.prefill_s,
            "decode_s": self.decode_s,
            "delay_to_others_s": self.delay_to_others_s,
            "later_turns_s": self.later_turns_s,
        }


def estimate(
    demand: Demand,
    match: PrefixMatch,
    occupancy: Occupancy,
    rates: Rates,
    *,
    swap: Swap = NO_SWAP,
    cold_start_s: float = 0.0,
    later_turns_s: float = 0.0,
) -> Estimate:
    uncached_tokens = demand.uncached_tokens(match.hit_rate * match.chars)
    prompt_s = rates.prefill_s(demand.prompt_tokens, uncached_tokens)

    batch = occupancy.batch
    context_tokens = demand.context_tokens + (batch - 1) * (occupancy.mean_context_tokens or demand.context_tokens)
    step_s = rates.step_s + rates.in_each_step_s(batch, context_tokens)
    token_s = _time_per_token(step_s, occupancy)
    wait_steps = _steps_until_a_slot_is_free(demand.output_tokens, occupancy)

    slowdown = max(1.0, occupancy.progress.slowdown / _NOISY_SLOWDOWN)
    # A guess may steer a request away, but must not get it refused for its deadline.
    start_slowdown = max(1.0, slowdown / occupancy.progress.unproven_slowdown)
    delay_to_others_s = slowdown * _delay_to_others(demand, prompt_s, token_s, occupancy, rates)
    return Estimate(
        swap_s=swap.ready_in_s,
        wait_s=start_slowdown * _wait(wait_steps * step_s, occupancy, rates),
        cold_start_s=cold_start_s,
        prefill_s=start_slowdown * (rates.call_s + prompt_s + step_s),
        decode_s=slowdown * (demand.output_tokens - 1) * token_s,
        delay_to_others_s=delay_to_others_s + swap.delay_to_others_s,
        later_turns_s=later_turns_s,
        match=match,
        uncached_tokens=uncached_tokens,
        start_work=_start_work(wait_steps, context_tokens, occupancy),
    )


def delay_by_absence_s(away_s: float, waiting: int, arrivals_per_s: float) -> float:
    """What an engine's requests lose, added up, while it is away. Those that arrive meanwhile lose half of the time."""
    return away_s * (waiting + arrivals_per_s * away_s / 2)


def _wait(wait_for_slot_s: float, occupancy: Occupancy, rates: Rates) -> float:
    return wait_for_slot_s + occupancy.backlog_s + occupancy.requests_ahead * rates.request_ahead_s


def _time_per_token(step_s: float, occupancy: Occupancy) -> float:
    """Each request that leaves the batch is taken to be replaced by one like it, whose prefill holds up a step."""
    return step_s + (occupancy.batch - 1) * occupancy.mean_prefill_per_step_s


def _delay_to_others(demand: Demand, prompt_s: float, token_s: float, occupancy: Occupancy, rates: Rates) -> float:
    """What the other requests lose, added up.

    The engine time that the request takes is lost to the rest of the batch, and its prefill also to the next request
    to arrive. Those stay longer, and so delay others in turn. If a share u of the engine's time goes into requests'
    own work, and the rest into the fixed cost of steps, this knock-on multiplies a delay by 1 / (1 - u).

    The request also keeps a slot from those that queue behind it, which are taken to be as many as those before it.
    """
    batch = occupancy.batch
    decoding_s = demand.output_tokens * rates.in_each_step_s(1, demand.context_tokens)
    knock_on = min(_MAX_KNOCK_ON, token_s / rates.step_s)
    in_the_batch_s = knock_on * (prompt_s * batch + decoding_s * (batch - 1))
    in_the_queue_s = occupancy.departures * demand.output_tokens * token_s / batch
    return in_the_batch_s + in_the_queue_s + occupancy.requests_ahead * rates.request_ahead_s


def _steps_until_a_slot_is_free(output_tokens: float, occupancy: Occupancy) -> float:
    departures = occupancy.departures
    if departures <= 0:
        return 0.0
    slots = occupancy.slots
    remaining_tokens = occupancy.progress.remaining_tokens
    tokens_per_reply = occupancy.progress.mean_output_tokens or output_tokens

    if len(remaining_tokens) < slots:
        # Some slots hold other senders' requests. Those are taken to be like ours, and to finish at even intervals.
        return departures * tokens_per_reply / slots

    full_rounds, slot = divmod(max(0, round(departures) - 1), int(slots))
    return full_rounds * tokens_per_reply + remaining_tokens[slot]


def _start_work(wait_steps: float, context_tokens: float, occupancy: Occupancy) -> Work:
    """A request arrives in the middle of a step. On some engines, its first token takes no further one."""
    steps = wait_steps + 0.5
    return Work(
        calls=1,
        steps=steps,
        sequence_steps=steps * occupancy.batch,
        context_steps=steps * context_tokens,
        requests_ahead=occupancy.requests_ahead,
    )
