"""The way into routing. Its caller reports events, and carries out the decisions that come back.

The gateway is one such caller, on the real clock. A simulation is another, and gets the same decisions.
"""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from math import inf

from gateway.errors import (
    BackendError,
    ClientError,
    ContextCrowded,
    DeadlineMissed,
    EmptyReply,
    GatewayError,
    HintsRefused,
    MediaUnsupported,
    Unreachable,
)
from gateway.routing import permission
from gateway.routing.admission.eligibility import media_to_leave_out, screen
from gateway.routing.admission.outages import may_be_outage
from gateway.routing.admission.tenants import TenantLoad
from gateway.routing.catalog.backend import RoutedBackend
from gateway.routing.catalog.catalog import Catalog
from gateway.routing.catalog.selection import Selection
from gateway.routing.catalog.specs import TargetId
from gateway.routing.catalog.target import Target
from gateway.routing.catalog.vectors import for_embeddings
from gateway.routing.decisions import CallLater, Decision, Declined, Listener, Placed
from gateway.routing.failures import Failures, RepeatBudget, hold_against, is_target_failure
from gateway.routing.job import Job, tenants_of
from gateway.routing.learning import learn_from_abandoned, learn_from_reply
from gateway.routing.open_job import OpenJob
from gateway.routing.overdue import move_overdue_jobs
from gateway.routing.scheduler import Scheduler
from gateway.routing.second_opinions import worth_asking
from gateway.routing.state.engine_waits import EngineWaits
from gateway.routing.swaps.swaps import EngineControl
from gateway.wire.chunks import Usage
from gateway.wire.probe import ProbeResult

_NO_USAGE = Usage()


class Router:
    def __init__(self, catalog: Catalog, clock: Callable[[], float], call_later: CallLater) -> None:
        self.catalog = catalog
        self.clock = clock
        self._scheduler = Scheduler(catalog.config.routing, clock, call_later)
        self._repeats = RepeatBudget()
        self._open: dict[Job, OpenJob] = {}
        self._take_in_engines()

    @property
    def open_jobs(self) -> Collection[Job]:
        return self._open.keys()

    def queued_by_model(self) -> Counter[str]:
        return self._scheduler.queued_by_model()

    def tenant_loads(self) -> dict[str, TenantLoad]:
        """There is one for each key's name."""
        return self._scheduler.shares.loads()

    def key_wait_s(self, job: Job) -> float:
        """How long an open job has waited behind its own key's `max_concurrency`."""
        return self._scheduler.key_wait_s(self._open[job], self.clock())

    def engine_waits(self, job: Job) -> EngineWaits:
        """How long an open job has waited for engines to get their turn, and to load."""
        return self._open[job].engine_waits.read(self.clock())

    def attempts_by_target(self) -> Counter[TargetId]:
        """The attempts that are open now."""
        return Counter(one.placement.target.id for one in self._open.values() if one.placement)

    # These are the events of a job's life. It begins with `submit`, and always ends with `closed`.

    def submit(self, job: Job, listener: Listener) -> Decision:
        self._repeats.request_arrived()
        try:
            selection = self._select(job)
        except ClientError as error:
            return Declined(error)
        now = self.clock()
        open_job = self._open[job] = OpenJob(job, selection, listener, now)
        return self._scheduler.submit(open_job, now)

    def queue_time_ran_out(self, job: Job) -> None:
        self._scheduler.expire(self._open[job], self.clock())

    def output_seen(self, job: Job, chunks: int) -> None:
        """So many of the stream's chunks have held output by now."""
        now = self.clock()
        placement = self._placement(job)
        target = placement.target
        ticket = placement.ticket
        target.backend.output_seen(now)
        ticket.output_reached(chunks)
        if ticket.first_output is None:
            target.backend.output_began(now, ticket)
            if chunks:
                self._open[job].history.served_by(target, job.request, now)
            target.state.output_began()
            self._scheduler.shares.output_began(job, placement, now)
            self._scheduler.fill(target.backend, now)

    def committed(self, job: Job) -> None:
        """Output is about to reach the client, so this attempt is the job's last."""
        self._open[job].committed()

    def reader_was_slow(self, job: Job) -> None:
        self._placement(job).ticket.reader_was_slow()

    def empty_reply_came(self, job: Job) -> None:
        """Raises EmptyReply, to fail the attempt, if another target should be asked. If not, the client gets it."""
        open_job = self._open[job]
        error = EmptyReply("The backend's reply has nothing in it.")
        failures = {**open_job.history.failures, self._placement(job).target.id: error}
        if not open_job.is_committed and _worth_asking(open_job, failures, self.clock()):
            raise error
        self._placement(job).target.state.standing.doubted()

    def succeeded(self, job: Job, usage: Usage | None, *, reply_bytes: float = inf, is_empty: bool = False) -> None:
        now = self.clock()
        open_job = self._open[job]
        if is_empty or not job.request.runs_model:  # It does not show that the model works.
            self._release(open_job, now)
            return
        placement = open_job.attempt_ended()
        if placement.ticket.first_output is None:
            open_job.history.served_by(placement.target, job.request, now)
        learn_from_reply(open_job, placement, usage or _NO_USAGE, reply_bytes, now)
        placement.target.backend.attempt_succeeded(now, placement.ticket)
        self._scheduler.outages.attempt_succeeded(placement.target.backend)
        self._scheduler.attempt_ended(job, placement, usage, now)

    def failed(self, job: Job, error: GatewayError) -> Decision:
        """The attempt has ended in an error. The decision is about the next one."""
        now = self.clock()
        open_job = self._open[job]
        target = self._placement(job).target

        if isinstance(error, DeadlineMissed):  # The gateway gave up on a slow target, as a client might.
            self.abandoned(job)
        lifecycle = target.backend.lifecycle
        if lifecycle is None or lifecycle.is_alive:  # A run that has ended is not held against the next.
            hold_against(target, job.request, error, now, committed=open_job.is_committed)
            if may_be_outage(error):
                self._scheduler.outages.attempt_failed(target.backend)
        self._release(open_job, now)
        if open_job.is_committed or not is_target_failure(error):
            return Declined(error)

        open_job.history.add(target, error, now)
        self._allow_repeat(open_job, target, now)
        if answer := _settled_answer(open_job, error, now):
            return Declined(answer)
        return self._scheduler.submit(open_job, now)

    def abandoned(self, job: Job) -> None:
        """The client has left during an attempt."""
        learn_from_abandoned(job.request, self._placement(job), self.clock())

    def closed(self, job: Job) -> None:
        """Gives back whatever the job still holds: a place in the queue, or one on a target."""
        open_job = self._open.pop(job, None)
        if open_job is None:
            return
        now = self.clock()
        if open_job.placement:
            self._release(open_job, now)
        self._scheduler.closed(open_job, now)

    # These are the events of the fleet.

    def probe_began(self, backend: RoutedBackend) -> None:
        backend.state.probe_began(self.clock())

    def probed(self, backend: RoutedBackend, result: ProbeResult) -> None:
        now = self.clock()
        were_up = [target.is_up for target in backend.targets]
        backend.probed(now, result)
        if isinstance(result, BackendError) and backend.is_hung(result):
            self._move_jobs_off(backend, result, now)
        else:
            move_overdue_jobs(backend.state, self._open.values(), self._scheduler.swaps.price, now)
        are_up = [target.is_up for target in backend.targets]
        went_down = any(was_up and not is_up for was_up, is_up in zip(were_up, are_up, strict=True))
        has_passed = not isinstance(result, BackendError) and backend.condition.is_up
        self._scheduler.outages.probed(backend.state, has_passed=has_passed, went_down=went_down)
        if were_up == are_up:
            self._scheduler.fill(backend.state, now)
        else:
            self._scheduler.targets_changed(now, on=backend.state)

    def drained(self, backend: RoutedBackend, is_drained: bool) -> None:
        backend.state.drained(is_drained)
        self._scheduler.targets_changed(self.clock(), on=backend.state)

    def reconfigured(self, catalog: Catalog, first_probes: Mapping[str, ProbeResult]) -> None:
        """Open attempts finish where they are. Whatever is decided from now on follows the new config."""
        now = self.clock()
        self.catalog = catalog
        self._scheduler.reconfigured(catalog.config.routing, tenants_of(catalog.config.server.api_keys))
        for name, backend in catalog.backends.items():
            backend.state.reconfigured(backend.spec.settings)
            if name in first_probes:
                backend.probed(now, first_probes[name])
        self._take_in_engines()
        self._reselect(now)

    def relisted(self, catalog: Catalog) -> None:
        """The config is the same, but discovered models have come or gone."""
        self.catalog = catalog
        for backend in catalog.backends.values():
            backend.describe_new_targets()
        self._reselect(self.clock())

    # These are the events of the engines that the gateway starts and stops itself.

    def engines_controlled_by(self, control: EngineControl | None) -> None:
        self._scheduler.swaps.controlled_by(control)

    def start_asked(self, backend: RoutedBackend) -> None:
        self._scheduler.swaps.start_asked(backend.state, self.clock())

    def stop_asked(self, backend: RoutedBackend) -> None:
        self._scheduler.swaps.stop_asked(backend.state)

    def engine_replaced(self, backend: RoutedBackend) -> None:
        """A reload has changed its command, or what it loads."""
        for target in backend.targets:
            target.state.engine_restarted()
        self._scheduler.swaps.engine_replaced(backend.state, self.clock())

    def engine_started(self, backend: RoutedBackend, first_probe: ProbeResult) -> None:
        self._scheduler.swaps.engine_started(backend.state, self.clock())
        self.probed(backend, first_probe)

    def engine_failed(self, backend: RoutedBackend, problem: str, pause_s: float) -> None:
        """It did not get ready, or has ended by itself. It is not to be started for `pause_s`."""
        self._scheduler.swaps.engine_failed(backend.state, problem, pause_s, self.clock())

    def engine_stopped(self, backend: RoutedBackend) -> None:
        for target in backend.targets:
            target.state.engine_stopped()
        self._scheduler.swaps.engine_stopped(backend.state, self.clock())

    def engine_removed(self, backend: RoutedBackend) -> None:
        """It has left the config and stopped, and no open job can use it."""
        self._scheduler.swaps.engine_removed(backend.state)

    def _take_in_engines(self) -> None:
        managed = [backend for backend in self.catalog.backends.values() if backend.state.lifecycle]
        for backend in managed:
            backend.describe_new_targets()
        self._scheduler.swaps.reconfigured(managed, self.catalog.config.routing.max_turn_s)

    def _reselect(self, now: float) -> None:
        alike = defaultdict(list)  # Looking up a name that is gone is slow, so it is done once for all its jobs.
        for job, open_job in self._open.items():
            alike[job.request.model, job.request.endpoint, job.min_quality, job.permitted_models].append(open_job)
        for open_jobs in alike.values():
            with contextlib.suppress(ClientError):  # A job whose name is gone keeps its old targets.
                selection = self._select(open_jobs[0].job)
                for open_job in open_jobs:
                    open_job.reselected(selection)
        self._scheduler.reselected({backend.state for backend in self.catalog.backends.values()}, now)

    def _select(self, job: Job) -> Selection:
        selection = permission.resolve(self.catalog.names, job.request.model, job.permitted_models)
        if job.request.endpoint == "embeddings":
            selection = for_embeddings(selection)
        return selection.at_least(job.min_quality)

    def _placement(self, job: Job) -> Placed:
        placement = self._open[job].placement
        assert placement is not None, "This event belongs to an open attempt."
        return placement

    def _release(self, open_job: OpenJob, now: float) -> None:
        placement = open_job.attempt_ended()
        placement.target.backend.attempt_ended_early(now, placement.ticket)
        self._scheduler.attempt_ended(open_job.job, placement, None, now)

    def _allow_repeat(self, open_job: OpenJob, target: Target, now: float) -> None:
        """Each target gets one try, with these exceptions."""
        history = open_job.history
        if history.may_forgive(target, HintsRefused):  # The backend will leave the hints out this time.
            history.forgive(target, HintsRefused)
        elif history.may_forgive(target, ContextCrowded):  # The backend will hold it back until it fits.
            history.forgive(target, ContextCrowded)
        elif history.may_forgive(target, MediaUnsupported):
            if media_to_leave_out(open_job.job.request, target, now):  # The next call to it will go without.
                history.forgive(target, MediaUnsupported)
        elif (lifecycle := target.backend.lifecycle) and isinstance(history.failures[target.id], Unreachable):
            if not _has_alternative(open_job, now):
                history.dropped_by_run(target, lifecycle.starts)
        elif open_job.has_waited and may_be_outage(error := history.failures[target.id]):
            # It gets one repeat at once, and one after the outage, so that it does not lose its place to a restart.
            kind = BackendError if target.backend in self._scheduler.outages.away else type(error)
            if history.may_forgive(target, kind) and not _has_alternative(open_job, now):
                history.forgive(target, kind)
        elif history.may_forgive(target, Unreachable):
            is_the_only_target = target.is_up and not _has_alternative(open_job, now)
            if is_the_only_target and self._repeats.try_to_spend():
                history.forgive(target, Unreachable)

    def _move_jobs_off(self, backend: RoutedBackend, error: BackendError, now: float) -> None:
        """An engine may stop answering probes while it works, so only a job with somewhere else to go is moved."""
        for open_job in self._open.values():
            is_there = open_job.placement is not None and open_job.placement.target.backend is backend.state
            if is_there and not open_job.is_committed and _has_alternative(open_job, now):
                open_job.listener.on_backend_hung(error)


def _has_alternative(open_job: OpenJob, now: float) -> bool:
    """Whether a job whose present target has failed it, or is down, has another."""
    return bool(screen(open_job.job.request, open_job.selection, open_job.history.failures, now).eligible)


def _worth_asking(open_job: OpenJob, failures: Failures, now: float) -> bool:
    request = open_job.job.request
    screening = screen(request, open_job.selection, failures, now)
    return bool(worth_asking(request, screening.considered, screening.eligible, failures))


def _settled_answer(open_job: OpenJob, error: GatewayError, now: float) -> GatewayError | None:
    """None if another target should be asked, or if the scheduler must explain why there is none."""
    if _worth_asking(open_job, open_job.history.failures, now):
        return None
    return open_job.history.refusal(open_job.job.request) or (error if _has_alternative(open_job, now) else None)
