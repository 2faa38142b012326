"""The main loop of a worker in a shared program.

Invariants:
- A worker changes its tenant only while it has no task and no offer.
- Trouble ends the dispatch. The worker that has it says so with its context, and the host drops the tenant.
- BUSY only tells when the dispatch may as well end. Ending early loses nothing.
"""

from vkasync.frontend.intrinsics import Registers, any_lane, first_lane, shuffle, sync_lanes
from vkasync.lang.functions import atomic_add, atomic_load
from vkasync.lang.types import u32
from vkasync.passes.machine import FAILED, cpu
from vkasync.shaders import balance, contexts, offers, rounds, slices, trace
from vkasync.shaders.heap import words_of
from vkasync.shaders.layout import NONCE, REPORT, Area, Head, Report, Setting
from vkasync.shaders.slices import LOOP_BUDGET, meter
from vkasync.shaders.state import FORKS, STACK_WORDS, WAITS, area, lane, setting, uniform, worker
from vkasync.shaders.tenancy import entries, outbox
from vkasync.shaders.tenancy.entries import door
from vkasync.shaders.tenancy.layout import (
    BUSY,
    COUNT_SHIFT,
    ENTRY,
    HUNGRY,
    MOST_REPLY_WORDS,
    NONCE_STEP,
    NUMBER_SHIFT,
    OPEN,
    OVERDRAWN,
    SPARE,
    YOUNG,
    Errand,
    Term,
    Topic,
)
from vkasync.shaders.tenancy.tenant_accounts import guest, may_join, settle_account, term, visit

_MINUS_ONE = 0xFFFFFFFF


class Shift(Registers):
    engaged: bool  # it counts in BUSY
    linger: u32
    taken: u32  # `door.taken` when the dispatch last seemed to have work,
    quiet_since: u32  # and what it had spent by then


shift = Shift("shift")


def serve() -> None:
    entries.begin()
    guest.tenant, guest.lead, guest.room, guest.kept = 0, 0, 0, 0
    visit.granules, visit.short, visit.overdrawn, visit.stray = 0, 0, False, 0
    shift.engaged, shift.linger, shift.taken, shift.quiet_since = (
        False,
        uniform(term(Term.LINGER)),
        0,
        meter.spent,
    )
    # One worker always plays a round, so that a host that keeps stopping dispatches cannot stop the work.
    stopping, cell = any_lane(slices.stop_flag() != 0) and worker.index != 0, u32(0)
    while not stopping:
        if not shift.engaged:
            cell = _look_for_work()
        if shift.engaged:
            cell, stopping = rounds.play(cell)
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
    entry, tenant, victim = entries.draw(), u32(0), u32(offers.NOBODY)
    errand, place, amount = u32(0), u32(0), u32(0)
    if entry != entries.NONE:
        tenant, errand, place, amount = entries.read(entry)
    elif FORKS:
        victim, tenant = offers.scout(YOUNG if door.is_mine else OPEN)
        tenant = tenant if may_join(tenant) else 0
        if tenant != 0 and cpu.lane == 0:
            atomic_add(area(Area.CONTROL), BUSY, 1)
    if tenant == 0:
        return 0
    rounds.forget_work()
    guest.tenant, guest.lead, shift.engaged, worker.idle_rounds = tenant, victim + 1, True, 0
    if WAITS:
        worker.nonce = area(Area.CONTROL)[NONCE] ^ (tenant >> NUMBER_SHIFT) * NONCE_STEP >> 1
    if LOOP_BUDGET is not None:
        meter.turns += 3 * STACK_WORDS + (MOST_REPLY_WORDS if entries.GETS_REPLIES else 0)
    cell = entries.take_up(errand, place, amount) if entry != entries.NONE else 0
    settle_account()
    return cell


def _after_round() -> bool:
    """Whether the dispatch has run out of work."""
    settle_account()
    if worker.round % slices.ROUNDS_PER_REPORT == 0:
        slices.report_tasks()
    lane.stopping |= visit.overdrawn | (cpu.state == FAILED)
    if rounds.has_work():
        return False
    shift.engaged, shift.quiet_since = False, meter.spent
    offers.stop_advertising()
    was_last = uniform(atomic_add(area(Area.CONTROL), BUSY, _MINUS_ONE) if cpu.lane == 0 else 0) == 1
    lane.stopping |= was_last & (shift.linger == 0)
    return was_last & (shift.linger == 0)


def _has_waited_enough() -> bool:
    worker.idle_rounds += 1
    if shift.linger == 0:
        return not FORKS or worker.idle_rounds > setting(Setting.PATIENCE)
    if meter.spent - shift.quiet_since >= shift.linger // 2:
        is_quiet = door.taken == shift.taken and any_lane(atomic_load(area(Area.CONTROL), BUSY) == 0)
        lane.stopping |= is_quiet
        shift.taken, shift.quiet_since = door.taken, meter.spent
    return False


def leave(offer: u32) -> None:
    """`offer` is what this lane has taken back from its cell."""
    offers.stop_advertising()
    if visit.stray != 0:
        outbox.post(Topic.STRAY, words_of(visit.stray)[Head.OLDER], visit.stray, ())
    failed, is_overdrawn = cpu.state == FAILED, any_lane(visit.overdrawn)
    if not (rounds.has_work() | is_overdrawn):
        return
    sync_lanes()
    ticket = contexts.ticket(REPORT + Report.SAVED)
    context = uniform(area(Area.CONTROL)[SPARE + ticket])
    contexts.store(context, offer)
    news = Errand.RESUME | (HUNGRY if worker.offering | (balance.queued() != 0) else u32(0))
    news |= OVERDRAWN if is_overdrawn else 0
    if any_lane(failed):
        news |= 1 + first_lane(failed) << COUNT_SHIFT
    short = shuffle(visit.short, first_lane(visit.short != 0)) if any_lane(visit.short != 0) else 0
    if cpu.lane == 0:
        for offset, word in enumerate((guest.tenant, news, context, short)):  # an `Entry`
            outbox.words()[term(Term.SAVED_AT) + ticket * ENTRY + u32(offset)] = word
