"""Savina's thread ring: a token goes round a ring of tasks, one channel for each."""

import argparse

import vkasync as va


@va.task
async def member(inbox: va.Channel[int], outbox: va.Channel[int]) -> int:
    """Passes the token on while it has hops left, and gives how often it did."""
    passed = 0
    async for hops_left in inbox:
        if hops_left == 0:
            break
        await outbox.send(hops_left - 1)
        passed += 1
    outbox.close()
    return passed


@va.task
async def ring(members: int, hops: int) -> int:
    inboxes = va.channels(int, members, 1)
    await inboxes[0].send(hops)
    return await va.sum(member(inboxes[i], inboxes[(i + 1) % members]) for i in range(members))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--members", type=int, default=100)
    parser.add_argument("--hops", type=int, default=100_000)
    options = parser.parse_args()
    if options.members < 1 or options.hops < 0:
        parser.error("a ring needs a member, and the hops cannot be negative")
    hops = va.run(ring(options.members, options.hops))
    print(f"{hops:,} hops round a ring of {options.members}")
    if hops != options.hops:
        raise SystemExit(f"there should have been {options.hops:,}")


if __name__ == "__main__":
    main()
