"""What needs a process of its own: Ctrl-C, fork, exit, and a driver that cuts loops short."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
HANG_SECONDS = 180
SYSTEM_LAVAPIPES = sorted(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))
PRELUDE = """
import numpy as np
import vkasync as va

@va.task
async def churn(out: va.Array[va.u32], trips: int) -> int:
    "A negative `trips` never ends."
    state, done = va.u32(1), 0
    out[0] = state
    while trips < 0 or done < trips:
        state = va.u32(state * 2654435761) ^ state >> 13
        done += 1
    out[0] = state
    return done

def is_right(ex, trips):
    state, out = 1, np.zeros(1, np.uint32)
    for _ in range(trips):
        state = state * 2654435761 % 2**32 ^ state >> 13
    return ex.run(churn(out, trips)) == trips and out[0] == state

def open_executor(**options):
    ex = va.Executor(0, **options)
    assert is_right(ex, 10)
    return ex
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses fork and signals")


@pytest.fixture
def start(tmp_path, needs_vulkan):
    children = []

    def start(body, environment=os.environ):
        script = tmp_path / "script.py"
        script.write_text(PRELUDE + textwrap.dedent(body))
        child = subprocess.Popen(
            [sys.executable, "-u", script],
            env={**environment, "PYTHONPATH": str(ROOT)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        children.append(child)
        return child

    yield start
    for child in children:
        with child:
            child.kill()


def output_of(child):
    output, errors = child.communicate(timeout=HANG_SECONDS)
    assert child.returncode == 0, errors
    return [line for line in output.splitlines() if line and not line.startswith("Validation Layer Info")]


def test_ctrl_c_ends_a_run_and_leaves_the_executor_usable(start):
    child = start("""
        import signal, threading, time

        def announce(ex, dispatches):
            while ex.stats.dispatches < dispatches:
                time.sleep(0.01)
            print("running")

        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        ex, out = open_executor(), np.zeros(1, np.uint32)
        threading.Thread(target=announce, args=(ex, ex.stats.dispatches + 2)).start()
        try:
            ex.run(churn(out, -1), timeout=120)
        except KeyboardInterrupt:
            other = threading.Thread(target=lambda: print(out[0], is_right(ex, 1000)))
            other.start()
            other.join()
    """)
    assert "running\n" in iter(child.stdout.readline, "")
    child.send_signal(signal.SIGINT)
    assert output_of(child) == ["0 True"]


def test_interrupts_at_any_moment_do_no_harm(start):
    child = start("""
        import random, signal, threading

        armed = False

        def interrupt(*_):
            if armed:
                raise KeyboardInterrupt

        ex, chance, interrupted = open_executor(), random.Random(1), 0
        signal.signal(signal.SIGALRM, interrupt)
        for attempt in range(500):
            try:
                armed = True
                signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-6, 1e-3))
                while True:
                    ex.run(churn(np.zeros(1, np.uint32), 3), timeout=120 if attempt % 2 else None)
            except KeyboardInterrupt:
                armed, interrupted = False, interrupted + 1
            assert is_right(ex, attempt)
        other = threading.Thread(target=lambda: print(interrupted, is_right(ex, 5)))
        other.start()
        other.join()
    """)
    assert output_of(child) == ["500 True"]


@pytest.mark.parametrize("how", ["ex.run(call)", "(future := ex.submit(call)).result()"])
def test_an_interrupt_at_each_call_leaves_no_lock_held(start, how):
    """Python looks for signals when a function starts and after a built-in returns. Chance finds few of those."""
    child = start(f"""
        import concurrent.futures, itertools, sys, threading, time

        def interrupt_at(wanted):
            events = itertools.count()

            def hook(frame, event, argument):
                if event == "c_return" and argument.__name__ == "__enter__":
                    return  # newer Pythons report this call of `with`, but look for no signal after it
                if event in ("call", "c_return") and next(events) == wanted:
                    place[:] = [frame.f_code.co_name, frame.f_lineno]
                    raise KeyboardInterrupt

            return hook

        def works_from_another_thread():
            outcome = []
            other = threading.Thread(target=lambda: outcome.append(is_right(ex, 5)), daemon=True)
            other.start()
            other.join(60)
            return outcome == [True]

        def can_write(out):
            for _ in range(600):
                try:
                    return ex.run(churn(out, 3)) is not None
                except ValueError:  # the background thread may yet have to end the submission
                    time.sleep(0.01)

        def has_an_outcome(future):
            try:
                return future.result(60) is not None
            except concurrent.futures.CancelledError:
                return True

        ex, place, sys.unraisablehook = open_executor(), [], lambda _: None
        for out in (np.zeros(1, np.uint32), ex.zeros(1, np.uint32)):
            for moment in itertools.count():
                place.clear()
                call, future = churn(out, 3), None
                try:
                    sys.setprofile(interrupt_at(moment))
                    {how}
                    sys.setprofile(None)
                except KeyboardInterrupt:
                    pass
                assert works_from_another_thread() and can_write(out), place
                assert future is None or has_an_outcome(future), place
                if not place:
                    break
            assert moment > 50
        print("done")
    """)
    assert output_of(child) == ["done"]


def test_a_forked_child_is_refused_and_harms_nothing(start):
    child = start("""
        import os, sys

        ex = open_executor()
        array = ex.array([5], va.u32)
        assert va.run(churn(np.zeros(1, np.uint32), 1), device="simulator", subgroup_size=4) == 1
        if os.fork() == 0:
            for use in (lambda: ex.run(churn(array, 1)), array.numpy, lambda: va.Executor(0)):
                try:
                    use()
                except va.DeviceError as error:
                    print("fork" in str(error))
            print(va.run(churn(np.zeros(1, np.uint32), 2), device="simulator", subgroup_size=4))
            del array
            ex.close()
            sys.stdout.flush()
            os._exit(0)
        print(os.wait()[1], array[0], is_right(ex, 100))
    """)
    assert output_of(child) == ["True", "True", "True", "2", "0 5 True"]


def test_exit_with_open_executors_and_a_daemon_thread_in_a_run(start):
    child = start("""
        import atexit, threading, time

        def run_for_ever():
            try:
                busy.run(churn(np.zeros(1, np.uint32), -1))
            except va.DeviceError:
                pass

        atexit.register(lambda: print(array[0], is_right(ex, 100)))
        ex, busy = open_executor(), open_executor(slice_ms=20)
        array, dispatches = ex.array([5]), busy.stats.dispatches
        threading.Thread(target=run_for_ever, daemon=True).start()
        while busy.stats.dispatches == dispatches:
            time.sleep(0.01)
    """)
    assert output_of(child) == ["5 True"]


@pytest.mark.skipif(not SYSTEM_LAVAPIPES, reason="needs the system's lavapipe")
def test_a_driver_that_caps_loops_gives_the_right_answer_or_an_error(start):
    unwanted = ("LD_LIBRARY_PATH", "VK_", "VKASYNC_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
    environment["VK_DRIVER_FILES"] = os.pathsep.join(map(str, SYSTEM_LAVAPIPES))
    environment["VKASYNC_CACHE_MB"] = "0"  # the reckless program must not be stored
    body = """
        import dataclasses, sys
        from vkasync.link import program

        ex = open_executor(slice_ms=None)
        if ex._connection.device.traits.loop_cap is None:
            print("no cap")
            sys.exit()
        print(is_right(ex, 500_000))

        honest = program.loop_budget
        program.loop_budget = lambda *given: dataclasses.replace(honest(*given), total=1 << 30)
        reckless = open_executor(slice_ms=None, checks=False)  # other options, so it is compiled anew
        try:
            print(is_right(reckless, 500_000))
        except va.DeviceError as error:
            print("cut a loop short" in str(error) and "refused")
        print(is_right(reckless, 100))
    """
    output = output_of(start(body, environment=environment))
    if output == ["no cap"]:
        pytest.skip("the system's lavapipe does not cap loops")
    assert output == ["True", "refused", "True"]


def test_submissions_survive_interrupts_and_do_not_hold_up_the_exit(start):
    child = start("""
        import random, signal

        armed = False

        def interrupt(*_):
            if armed:
                raise KeyboardInterrupt

        ex, chance = va.Executor(0, resident=True), random.Random(1)
        out = ex.zeros(1, va.u32)
        assert is_right(ex, 10)
        signal.signal(signal.SIGALRM, interrupt)
        for attempt in range(200):
            if attempt == 150:
                bystander = ex.submit(churn(ex.zeros(1, va.u32), -1))
            try:
                armed = True
                signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-6, 1e-3))
                while True:
                    ex.submit(churn(out, 3)).result() if attempt % 2 else ex.run(churn(out, 3))
            except KeyboardInterrupt:
                armed = False
            assert is_right(ex, attempt)
        bystander.add_done_callback(lambda future: print(type(future.exception()).__name__))
        print(bystander.done())
    """)
    assert output_of(child) == ["False", "DeviceError"]


def test_the_exit_waits_for_callbacks_of_a_dropped_executor_that_wait_for_another(start):
    child = start("""
        import gc, threading, time
        other, ex = va.Executor("python"), va.Executor("simulator", 4)
        channel, has_begun = other.channel(int), threading.Event()

        def callback(_):
            has_begun.set()
            try:
                channel.get()
            except va.DeviceError:
                time.sleep(0.2)
                print("finished")

        with ex._connection.turn():  # so that it has its callback before it ends
            ex.submit(churn(np.zeros(1, np.uint32), 3)).add_done_callback(callback)
        has_begun.wait()
        del ex
        time.sleep(0.3)
        gc.collect()
    """)
    assert output_of(child) == ["finished"]
