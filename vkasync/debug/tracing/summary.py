"""A recording's totals as text."""

from __future__ import annotations

from vkasync.debug.tracing.recording import Recording


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.{2 if seconds * scale < 10 else 1}f} {unit}"


def _count(number: int, one: str, many: str) -> str:
    return f"{number:,} {one if number == 1 else many}"


def summary(recording: Recording) -> str:
    in_tasks = sum(recording.task_time.values())
    scheduling = max(recording.worker_time - recording.idle_time - in_tasks, 0)
    times = sorted(recording.task_time.items(), key=lambda item: -item[1])
    rows = [(name, time, recording.calls[name]) for name, time in times if time or recording.calls[name]]
    rows += [("<scheduler>", scheduling, 0), ("<idle>", recording.idle_time, 0)]
    width = max(len(name) for name, _, _ in rows)
    busy_round = (recording.worker_time - recording.idle_time) / max(recording.busy_rounds, 1)
    lines = [
        f"{recording.device}: {_count(recording.workers, 'worker', 'workers')} of {recording.width} lanes",
        f"{_count(recording.dispatches, 'dispatch', 'dispatches')} in {duration(recording.dispatch_time)}, "
        f"with workers running for {duration(recording.device_time)}",
        "",
        f"{'task':{width}}  {'worker time':>11}  {'share':>6}  {'calls':>15}",
        *(
            f"{name:{width}}  {duration(time):>11}  {time / (recording.worker_time or 1):6.1%}  "
            f"{f'{calls:,}' if calls else '':>15}".rstrip()
            for name, time, calls in rows
        ),
        "",
        f"lane utilisation: {recording.lane_time / (in_tasks or 1):.1%} while in tasks, "
        f"{recording.lane_time / (recording.worker_time or 1):.1%} overall",
        f"steals: {recording.steals:,}; parks: {recording.parks:,}; "
        f"rounds with work: {recording.busy_rounds:,}, of {duration(busy_round)} on average",
    ]
    if not recording.has_clock:
        lines.append(
            "This device has no clock: times are estimates from counted work, and omit the scheduler's."
        )
    if recording.dropped:
        lines.append(f"The timeline had no room for {recording.dropped:,} events. The totals include them.")
    return "\n".join(lines)
