"""The main loop of a worker.

Invariants:
- A worker changes its tenant only while it has no task and no offer.
- Trouble ends the dispatch. The worker that has it says so with its context, and the host drops the tenant.
- BUSY only tells when the dispatch may as well end. Ending early loses nothing.
"""

from vkasync.frontend.intrinsics import (
    Registers,
    acquire,
    any_lane,
    atomic_add_release,
    first_lane,
    shuffle,
    sync_lanes,
)
from vkasync.ir.machine import FAILED, cpu
from vkasync.lang.functions import atomic_add, atomic_load, static_range
from vkasync.lang.types import u32
from vkasync.shaders import contexts, invitations, offers, rounds, slices, teams, trace
from vkasync.shaders.deque import queued
from vkasync.shaders.heap import words_of
from vkasync.shaders.layout import CLAIMED, NONCE, REPORT, Area, Head, Report, Setting
from vkasync.shaders.slices import LOOP_BUDGET, meter
from vkasync.shaders.state import (
    DEALS,
    FORKS,
    STACK_WORDS,
    TUNING,
    WAITS,
    area,
    lane,
    setting,
    uniform,
    worker,
)
from vkasync.shaders.tenancy import entries, outbox
from vkasync.shaders.tenancy.entries import inbox
from vkasync.shaders.tenancy.layout import (
    BUSY,
    COUNT_SHIFT,
    CURSOR,
    DEPARTED,
    ENTRY,
    HUNGRY,
    LATE_TAKEN,
    MOST_REPLY_WORDS,
    NONCE_STEP,
    NUMBER_SHIFT,
    OPEN,
    OVERDRAWN,
    SPARE,
    YOUNG,
    Action,
    Term,
    Topic,
)
from vkasync.shaders.tenancy.tenant_accounts import ledger, may_join, served, settle_account, term, usage

_MINUS_ONE = 0xFFFFFFFF


class Activity(Registers):
    engaged: bool  # it counts in BUSY
    linger: u32
    taken: u32  # LATE_TAKEN when it last looked, if no worker was busy then
    quiet_since: u32  # what it had spent by then


activity = Activity("activity")


def serve() -> None:
    entries.begin()
    if DEALS:
        invitations.begin()
    served.tenant, served.lead, served.room, served.kept = 0, 0, 0, 0
    usage.granules, usage.short, usage.overdrawn, usage.stray = 0, 0, False, 0
    activity.engaged, activity.linger, activity.taken, activity.quiet_since = (
        False,
        uniform(term(Term.LINGER)),
        0,
        meter.spent,
    )
    # One worker always plays a round, so that a host that keeps stopping dispatches cannot stop the work.
    stopping, cell = any_lane(slices.stop_flag() != 0) and worker.index != 0, u32(0)
    while not stopping:
        if not activity.engaged:
            cell = _look_for_work()
        if activity.engaged:
            cell, stopping = rounds.run_round(cell)
            stopping |= _after_round()
        else:
            slices.charge(u32(0))
            trace.waited()
            stopping = any_lane(slices.stop_flag() != 0) or _has_waited_enough()
        worker.round += 1
        if slices.is_over() | any_lane(lane.stopping):
            stopping = True
            slices.stop_everyone()


def _look_for_work() -> u32:
    """Gives what this lane's offer cell now holds."""
    entry, tenant, victim, invitation = entries.draw(), u32(0), u32(offers.NOBODY), u32(0)
    action, place, amount = u32(0), u32(0), u32(0)
    if entry != entries.NONE:
        tenant, action, place, amount = entries.read(entry)
    elif FORKS:
        victim, tenant, invitation = _wait_for_work()
        tenant = tenant if invitation == 0 and may_join(tenant) else 0
        if tenant != 0 and cpu.lane == 0:
            atomic_add(area(Area.CONTROL), BUSY, 1)
    if tenant | invitation == 0:
        return 0
    rounds.forget_work()
    handle = invitation & ~u32(invitations.TO_A_POOL)
    if DEALS and invitation != 0:
        tenant = atomic_load(words_of(handle), Head.OLDER) if cpu.lane == 0 else 0
        victim, worker.is_new = offers.NOBODY, True
        worker.steals += 1
        if invitation != handle:
            teams.join(handle)
        elif cpu.lane == 0:
            lane.incoming = handle
    else:
        served.tenant = tenant
    cell = entries.take_up(action, place, amount) if entry != entries.NONE else 0
    if teams.exists():
        teams.read_notice()
    served.tenant, served.lead, activity.engaged, worker.idle_rounds = uniform(tenant), victim + 1, True, 0
    if WAITS:
        worker.nonce = area(Area.CONTROL)[NONCE] ^ (served.tenant >> NUMBER_SHIFT) * NONCE_STEP >> 1
    if LOOP_BUDGET is not None:
        meter.turns += 3 * STACK_WORDS + (MOST_REPLY_WORDS if entries.GETS_REPLIES else 0)
    settle_account()
    return cell


def _wait_for_work() -> tuple[u32, u32, u32]:
    """Gives what `offers.scout` found, and an invitation or 0.

    It looks several times, as empty rounds would slow the busy workers on its multiprocessor.
    """
    if DEALS:
        invitations.open_cell()
    looks, held = u32(TUNING.idle_looks), u32(0)
    while True:
        if DEALS:
            held = invitations.poll()
        has_reason = (slices.stop_flag() != 0) | (inbox.is_reserved and entries.is_one_waiting())
        victim, tenant = offers.scout(YOUNG if inbox.is_reserved else OPEN)
        looks -= 1
        is_over = (
            (tenant != 0) | (looks == 0) | any_lane(has_reason | (DEALS and invitations.is_invitation(held)))
        )
        for _ in static_range(TUNING.polls_per_look - 1 if DEALS else 0):
            if not is_over:
                held = invitations.poll()
                is_over = any_lane(invitations.is_invitation(held))
        if is_over:
            return victim, tenant, invitations.close_cell(held) if DEALS else u32(0)


def _after_round() -> bool:
    """Whether the dispatch has run out of work."""
    settle_account()
    if worker.round % slices.ROUNDS_PER_REPORT == 0:
        slices.report_tasks()
    lane.stopping |= usage.overdrawn | (cpu.state == FAILED)
    if rounds.has_work():
        return False
    activity.engaged, activity.quiet_since = False, meter.spent
    offers.stop_advertising()
    was_last = uniform(atomic_add(area(Area.CONTROL), BUSY, _MINUS_ONE) if cpu.lane == 0 else 0) == 1
    lane.stopping |= was_last & (activity.linger == 0)
    return was_last & (activity.linger == 0)


def _has_waited_enough() -> bool:
    worker.idle_rounds += 1
    if activity.linger == 0:
        return not FORKS or worker.idle_rounds > TUNING.patience
    if meter.spent - activity.quiet_since >= activity.linger // 2:
        taken = uniform(atomic_load(area(Area.CONTROL), LATE_TAKEN))
        is_idle = uniform(atomic_load(area(Area.CONTROL), BUSY)) == 0
        lane.stopping |= is_idle & (taken == activity.taken)
        activity.taken, activity.quiet_since = taken if is_idle else _MINUS_ONE, meter.spent
    return False


def leave(offer: u32) -> None:
    """`offer` is what this lane has taken back from its cell."""
    offers.stop_advertising()
    if usage.stray != 0:
        outbox.post(Topic.STRAY, words_of(usage.stray)[Head.OLDER], usage.stray, ())
    failed, is_overdrawn = cpu.state == FAILED, any_lane(usage.overdrawn)
    if not (rounds.has_work() | is_overdrawn):
        return
    sync_lanes()
    ticket = contexts.ticket(REPORT + Report.SAVED)
    context = uniform(area(Area.CONTROL)[SPARE + ticket])
    contexts.store(context, offer)
    news = Action.RESUME | (HUNGRY if worker.offering | (queued() != 0) else u32(0))
    news |= OVERDRAWN if is_overdrawn else 0
    if any_lane(failed):
        news |= 1 + first_lane(failed) << COUNT_SHIFT
    short = shuffle(usage.short, first_lane(usage.short != 0)) if any_lane(usage.short != 0) else 0
    if cpu.lane == 0:
        for offset, word in enumerate((served.tenant, news, context, short)):  # an `Entry`
            outbox.words()[term(Term.SAVED_AT) + ticket * ENTRY + u32(offset)] = word


def sign_off() -> None:
    """The last worker to leave posts the report. The host would need a round trip for each line of it."""
    control = area(Area.CONTROL)
    sync_lanes()
    if cpu.lane == 0 and atomic_add_release(control, DEPARTED, 1) + 1 == setting(Setting.WORKERS):
        acquire()  # pairs with that release in every other worker
        control[REPORT + Report.TICKETS], control[REPORT + Report.LATE_TAKEN] = (
            control[CLAIMED],
            control[LATE_TAKEN],
        )
        control[REPORT + Report.CURSOR] = atomic_load(ledger(), CURSOR)
        outbox.post_report()
