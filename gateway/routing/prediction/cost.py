"""What sending a request to a target would cost, in seconds.

Each part of the cost is an amount of work at the target's rates. There is one function for each part, as there is one
row for each in docs/routing.md.
"""

from msgspec import Struct

from gateway.routing.prediction.occupancy import Occupancy
from gateway.routing.prediction.prefix import PrefixMatch
from gateway.routing.prediction.work import Rates, Work, decode_steps
from gateway.routing.prediction.workload import Demand

_MAX_PREFILL_SHARE = 0.5  # Beyond this share, a backlog builds up, and the wait counts that.


class Estimate(Struct, frozen=True, kw_only=True):
    wait_s: float
    cold_start_s: float
    prefill_s: float
    decode_s: float
    delay_to_others_s: float

    match: PrefixMatch
    uncached_tokens: float
    start_work: Work  # This is all the work that comes before the first token.

    @property
    def ttft_s(self) -> float:
        return self.wait_s + self.cold_start_s + self.prefill_s

    @property
    def finish_s(self) -> float:
        return self.ttft_s + self.decode_s

    @property
    def cost_s(self) -> float:
        return self.finish_s + self.delay_to_others_s

    def parts(self) -> dict[str, float]:
        """The parts that add up to the cost, as a request's explanation names them."""
        return {
            "wait_s": self.wait_s,
            "cold_start_s": self.cold_start_s,
            "prefill_s": self.prefill_s,
            "decode_s": self.decode_s,
            "delay_to_others_s": self.delay_to_others_s,
        }


def estimate(demand: Demand, match: PrefixMatch, occupancy: Occupancy, rates: Rates, cold_start_s: float) -> Estimate:
    cached_share = match.hit_rate * demand.share_of_prompt(match.chars)
    uncached_tokens = demand.prompt_tokens * (1 - cached_share)

    wait = _wait(uncached_tokens, demand.output_tokens, occupancy)
    prefill = _prefill(uncached_tokens, occupancy)
    decode = _decode(demand.output_tokens, occupancy)
    delay_to_others = _delay_to_others(uncached_tokens, demand.output_tokens, occupancy)

    slowdown = occupancy.progress.slowdown
    return Estimate(
        wait_s=slowdown * rates.seconds_for(wait),
        cold_start_s=cold_start_s,
        prefill_s=slowdown * rates.seconds_for(prefill),
        decode_s=slowdown * rates.seconds_for(decode),
        delay_to_others_s=slowdown * rates.seconds_for(delay_to_others),
        match=match,
        uncached_tokens=uncached_tokens,
        start_work=wait.plus(prefill),
    )


def _wait(uncached_tokens: float, output_tokens: float, occupancy: Occupancy) -> Work:
    """The request waits for a slot, and for the prompts that are before it."""
    steps = _steps_until_a_slot_is_free(output_tokens, occupancy)
    queued_prompts = max(0.0, occupancy.departures - 1)
    tokens_per_prompt = occupancy.progress.mean_uncached_tokens or uncached_tokens
    return Work(
        prefill_tokens=occupancy.backlog_tokens + queued_prompts * tokens_per_prompt,
        steps=steps,
        sequence_steps=steps * occupancy.batch,
        requests_ahead=occupancy.requests_ahead,
    )


def _prefill(uncached_tokens: float, occupancy: Occupancy) -> Work:
    """The engine takes the call, reads the prompt, and makes the first token in one step."""
    return Work(calls=1, prefill_tokens=uncached_tokens, steps=1, sequence_steps=occupancy.batch)


def _decode(output_tokens: float, occupancy: Occupancy) -> Work:
    """Each further token takes a step. The prefills of later requests stretch the steps."""
    decode_share = 1 - min(_MAX_PREFILL_SHARE, occupancy.prefill_share)
    return decode_steps((output_tokens - 1) / decode_share, occupancy.batch)


def _delay_to_others(uncached_tokens: float, output_tokens: float, occupancy: Occupancy) -> Work:
    """What the other requests lose, added up.

    Its prefill holds up the rest of the batch and the next request to arrive. Each of its steps lengthens that step
    for the rest of the batch. It also keeps a slot from the requests that queue behind it, which are taken to be as
    many as those before it.
    """
    batch = occupancy.batch
    steps_lost_in_the_queue = output_tokens * occupancy.departures / batch
    return Work(
        prefill_tokens=uncached_tokens * batch,
        steps=steps_lost_in_the_queue,
        sequence_steps=output_tokens * (batch - 1) + steps_lost_in_the_queue * batch,
        requests_ahead=occupancy.requests_ahead,
    )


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
