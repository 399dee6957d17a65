"""Everything that the comparisons found, as `summary.json` holds it."""

import statistics
from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct

from loadtests.quality.fidelity.agreement import Verdict
from loadtests.quality.fidelity.comparing import Setbacks
from loadtests.quality.fidelity.figures import Tally, difference_interval, share, share_interval
from loadtests.quality.fidelity.folder import Compared, FidelityFolder
from loadtests.quality.fidelity.pairs import Pair
from loadtests.quality.folder import Evaluation
from loadtests.quality.scores import Interval
from loadtests.quality.summary import FEW_QUESTIONS, LISTED_ERRORS
from loadtests.records.fidelity import FORMAT_VERSION, Agreement, Method


class CallShare(Struct, kw_only=True):
    hits: int
    prompts: int
    share: float | None
    interval: Interval | None


class FidelityRow(Agreement, kw_only=True):
    interval: Interval | None
    engine: str
    prompts: int  # So many prompts gave the tokens.
    tokens: int
    missing: int  # So many prompts have not been compared.
    kl_divergence: float | None
    logprob_difference: float | None
    valid_calls: CallShare
    same_calls: CallShare
    counted_differently: list[int]  # In these prompts, the two sides counted different numbers of tokens.
    noise_floor: float | None = None  # This is the reference's agreement with itself, on the same prompts.
    difference_interval: Interval | None = None  # This is for the agreement less the noise floor.


class FidelitySummary(Struct, kw_only=True):
    version: int = FORMAT_VERSION
    evaluation: Evaluation
    complete: bool
    notices: list[str]
    noise_floors: list[FidelityRow]  # Each reference has one for each method that is used with it.
    fidelity: list[FidelityRow]


def summarise(folder: FidelityFolder, wanted: list[Pair], setbacks: Mapping[Pair, Setbacks]) -> FidelitySummary:
    """It has the builds of earlier runs too. Only those that are `wanted` must be complete."""
    pairs = [pair for pair in folder.traits if folder.compared[pair]]
    floors = dict.fromkeys((pair.floor, folder.method(pair)) for pair in pairs)
    rows = [_target_row(folder, pair) for pair in pairs if not pair.is_floor]
    floor_rows = [_row(folder, floor, method) for floor, method in floors]

    notices = [notice for pair in wanted for notice in _setback_notices(pair, setbacks.get(pair, Setbacks()))]
    for pair in pairs:
        notices += _engine_notices(folder, pair)
    for floor in dict.fromkeys(pair.floor for pair in wanted if pair.floor not in wanted):
        if missing := folder.evaluation.questions - len(folder.compared[floor]):
            notices.append(
                f"The stored side of {floor.target.pin} lacks {missing} prompts. Run it again as a --target."
            )
    if pairs and not any(row.tokens for row in [*floor_rows, *rows]):
        notices.append("There is no top-1 agreement: it needs replies in text, to prompts that offer no tools.")
    if folder.evaluation.questions < FEW_QUESTIONS:
        notices.append(f"With fewer than {FEW_QUESTIONS} prompts, the intervals are rough.")
    return FidelitySummary(
        evaluation=folder.evaluation,
        complete=all(folder.is_complete(pair) for pair in wanted),
        notices=notices,
        noise_floors=floor_rows,
        fidelity=rows,
    )


def _target_row(folder: FidelityFolder, pair: Pair) -> FidelityRow:
    row = _row(folder, pair, folder.method(pair))
    ours = _tallies(folder.compared[pair].values(), row.method)
    floor = _tallies(folder.compared[pair.floor].values(), row.method)
    shared = sorted(ours.keys() & floor.keys())
    paired_floor = [floor[number] for number in shared]
    row.noise_floor = share(paired_floor)
    row.difference_interval = difference_interval([ours[number] for number in shared], paired_floor)
    return row


def _row(folder: FidelityFolder, pair: Pair, method: Method) -> FidelityRow:
    compared = [entry for _, entry in sorted(folder.compared[pair].items())]
    tallies = list(_tallies(compared, method).values())
    verdicts = [verdict for entry in compared for verdict in _counted(entry.verdicts, method)]
    calls = [entry.calls for entry in compared if entry.calls]
    return FidelityRow(
        target=pair.target.pin,
        checkpoint=pair.target.checkpoint,
        engine=pair.target.engine,
        reference=pair.reference.pin,
        method=method,
        top1_agreement=share(tallies),
        interval=share_interval(tallies),
        prompts=len(tallies),
        tokens=len(verdicts),
        missing=folder.evaluation.questions - len(compared),
        kl_divergence=_mean(verdict.kl_divergence for verdict in verdicts),
        logprob_difference=_mean(verdict.logprob_difference for verdict in verdicts),
        valid_calls=_call_share(call.valid for call in calls),
        same_calls=_call_share(call.same for call in calls),
        counted_differently=list(_count_differences(folder, pair)),
    )


def _counted(verdicts: list[Verdict], method: Method) -> list[Verdict]:
    """A reply that was followed to its end also tells what the other method would have found."""
    if method == "first_difference":
        for count, verdict in enumerate(verdicts, 1):
            if not verdict.agreed:
                return verdicts[:count]
    return verdicts


def _tallies(compared: Iterable[Compared], method: Method) -> dict[int, Tally]:
    """The keys are the numbers of the prompts that gave any tokens."""
    tallies = {}
    for entry in compared:
        if verdicts := _counted(entry.verdicts, method):
            tallies[entry.prompt] = Tally(sum(verdict.agreed for verdict in verdicts), len(verdicts))
    return tallies


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


def _call_share(outcomes: Iterable[bool | None]) -> CallShare:
    tallies = [Tally(outcome, 1) for outcome in outcomes if outcome is not None]
    hits = sum(tally.hits for tally in tallies)
    return CallShare(hits=hits, prompts=len(tallies), share=share(tallies), interval=share_interval(tallies))


def _count_differences(folder: FidelityFolder, pair: Pair) -> dict[int, tuple[int, int]]:
    """The target's and the reference's count of tokens, for each prompt in which they differ."""
    differences = {}
    for number, entry in sorted(folder.compared[pair].items()):
        theirs = folder.replies[pair.reference][number].prompt_tokens
        if entry.prompt_tokens and theirs and entry.prompt_tokens != theirs:
            differences[number] = (entry.prompt_tokens, theirs)
    return differences


def _setback_notices(pair: Pair, setbacks: Setbacks) -> Iterator[str]:
    if setbacks.skipped:
        yield f"{pair.target.pin} was not compared: {setbacks.skipped.rstrip('.')}."
    for error, count in setbacks.errors.most_common(LISTED_ERRORS):
        yield f"{pair.target.pin}: {count} prompts failed, and are left out: {error}"


def _engine_notices(folder: FidelityFolder, pair: Pair) -> Iterator[str]:
    pin = pair.target.pin
    traits = folder.traits[pair]
    compared = folder.compared[pair]
    if differences := _count_differences(folder, pair):
        number, (ours, theirs) = next(iter(differences.items()))
        only_tools = all(compared[number].calls for number in differences)
        yield (
            f"{pin} counts {len(differences)} of {len(compared)} prompts differently from {pair.reference.pin}, "
            f"so their chat templates probably differ{' in how they offer tools' if only_tools else ''}. "
            f"Prompt {number} has {ours} tokens against {theirs}."
        )
    if not traits.continues:
        yield (
            f"{pin} does not continue a given reply, so it is compared only up to the first difference. "
            "Do not set those figures beside teacher-forced ones."
        )
    if traits.logprobs == "placeholders":
        yield f"{pin} gives placeholders for log-probabilities, so it has no divergence."
    if not traits.sample_tokens:
        yield f"{pin} reports no token counts, so its tokenizer and its template could not be checked."
    if pair.is_floor and (silent := sum(not entry.verdicts and not entry.calls for entry in compared.values())):
        yield f"{pin} wrote no text for {silent} prompts. If it cannot stop thinking, its tokens cannot be compared."
