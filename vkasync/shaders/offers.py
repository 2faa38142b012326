"""Work stealing. Each worker has one offer: a cell for each lane, holding a ready task or 0.

Invariants:
- Only the owner fills cells, and only when it has seen them all empty. Anyone empties one, by an exchange, and
  then owns its task. So there is no moment at which a stalled worker keeps another from going on.
- Hints only guide thieves. A worker takes back its own offer before it idles or leaves, so none is lost.
- A worker's *wealth* is a guess at how much work it has. Thieves go to the richest that they see, since most offers
  are crumbs. It is never cleared, and any value will do.
- A worker's hint word holds its tenant's number while it may have an offer, and so does `Head.OLDER` of an offered
  task. A victim may change its tenant between a thief's look and its exchange. The thief then holds a *stray*,
  another tenant's task, so it ends the dispatch and gives that to the host.
"""

from vkasync.frontend.intrinsics import (
    acquire,
    any_lane,
    first_lane,
    lane_max,
    lane_sum,
    multiply_high,
    release,
    shuffle,
)
from vkasync.ir.machine import FIRST_STATE, cpu
from vkasync.lang.functions import atomic_exchange, atomic_load, atomic_store
from vkasync.lang.types import u32
from vkasync.shaders.heap import words_of
from vkasync.shaders.layout import Area, Head, Setting
from vkasync.shaders.state import FORKS, WIDTH, area, lane, next_random, setting, uniform, worker
from vkasync.shaders.tenancy.tenant_accounts import is_ours, served, usage

NOBODY = 0xFFFFFFFF


def own_cell() -> u32:
    return atomic_load(area(Area.OFFERS), worker.index * WIDTH + cpu.lane) if worker.offering else 0


def publish(task: u32) -> None:
    """Offers each lane's task; 0 is none."""
    if task != 0:
        words_of(task)[Head.OLDER] = served.tenant
        release()  # pairs with the acquire in `take`
        atomic_store(area(Area.OFFERS), worker.index * WIDTH + cpu.lane, task)
    worker.offering = any_lane(task != 0)


def _wealth_at(index: u32) -> u32:
    return 2 * setting(Setting.MOST_WORKERS) + index


def advertise() -> None:
    """Repeated while the offer stands, because a late thief may have cleared the hint. It orders nothing."""
    if worker.offering:
        depth = cpu.top - lane.bottom if cpu.state >= FIRST_STATE else 0
        wealth = lane_sum(depth * depth)  # one deep stack stands for more work than several shallow ones
        if cpu.lane == 0:
            atomic_store(area(Area.HINTS), _wealth_at(worker.index), wealth)
            atomic_store(area(Area.HINTS), worker.index, served.tenant)


def stop_advertising() -> None:
    if FORKS and cpu.lane == 0:
        atomic_store(area(Area.HINTS), worker.index, 0)


def find_victim() -> u32:
    """A worker that may have an offer for this one, or NOBODY."""
    if served.lead != 0:
        lead, served.lead = served.lead, 0
        return lead - 1
    return scout(0)[0]


def scout(welcome: u32) -> tuple[u32, u32]:
    """Looks at a random run of hints, and gives a worker and its hint. Other tenants need a flag in `welcome`."""
    lane.random = next_random(lane.random)
    workers = setting(Setting.WORKERS)
    victim = multiply_high(uniform(lane.random), workers) + cpu.lane
    victim -= workers if victim >= workers else 0
    hint = atomic_load(area(Area.HINTS), victim) if victim < workers else 0
    hinted = hint != 0 and is_ours(hint) | (hint & welcome != 0)
    if not any_lane(hinted):
        return NOBODY, 0
    # The tenant is chosen by chance, so that deep stacks win no workers from others.
    tenant = uniform(shuffle(hint, first_lane(hinted)))
    wealth = atomic_load(area(Area.HINTS), _wealth_at(victim)) if hint == tenant else 0
    richest = first_lane((hint == tenant) & (wealth == lane_max(wealth)))
    return uniform(shuffle(victim, richest)), tenant


def take(victim: u32, wanted: bool) -> u32:
    """Empties the victim's cell for each lane that wants it. Gives the task, or 0."""
    task: u32 = 0
    if wanted:
        if cpu.lane == 0:
            atomic_store(area(Area.HINTS), victim, 0)
        task = atomic_exchange(area(Area.OFFERS), victim * WIDTH + cpu.lane, 0)
        if task != 0:
            acquire()  # pairs with the release in `publish`
            if not is_ours(words_of(task)[Head.OLDER]):
                usage.stray, task, lane.stopping = task, 0, True
    return task
