"""Finds the shortest round trip through some cities, with a task for each partial tour that may still lead to it."""

import argparse
import itertools
import sys

import numpy as np

import vkasync as va

NO_TOUR = 2**31 - 1


@va.task
async def shortest_tour(distances: va.Array2[int]) -> tuple[int, list[int]]:
    """Gives its length, and the cities in order from city 0 and back."""
    cities = len(distances)
    cheapest_exit = [min(distances[a, b] for b in range(cities) if b != a) for a in range(cities)]
    shortest = [NO_TOUR]  # all tasks prune by this one number
    records = []

    async def extend(tour: list[int], length: int) -> None:
        here, left = tour[-1], [city for city in range(cities) if city not in tour]
        if not left:
            length += distances[here, 0]
            if length < va.atomic_min(shortest, 0, length):
                records.append((length, [*tour, 0]))
        elif length + sum(cheapest_exit[city] for city in [here, *left]) < va.atomic_load(shortest, 0):
            left.sort(key=lambda city: distances[here, city])  # a good tour found early prunes most
            await va.each(extend([*tour, city], length + distances[here, city]) for city in left)

    await extend([0], 0)
    return min(records)


def shortest_length(distances: list[list[int]]) -> int:
    """The reference: dynamic programming over the sets of cities visited."""
    others = range(1, len(distances))
    best = {(frozenset([city]), city): distances[0][city] for city in others}
    for size in others[1:]:
        for visited in map(frozenset, itertools.combinations(others, size)):
            for last in visited:
                rest = visited - {last}
                best[visited, last] = min(best[rest, before] + distances[before][last] for before in rest)
    return min(best[frozenset(others), last] + distances[last][0] for last in others)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cities", type=int, nargs="?", default=12, choices=range(2, 19), metavar="cities")
    places = np.random.default_rng(0).uniform(0, 1000, (parser.parse_args().cities, 2))
    distances = np.linalg.norm(places[:, None] - places, axis=2).round().astype(np.int32)
    with va.Executor() as ex:
        length, tour = ex.run(shortest_tour(distances))
        print(f"length {length}: {' '.join(map(str, tour))}, on {ex.device.name}")
    is_tour = sorted(tour) == [0, *range(len(places))] and distances[tour[:-1], tour[1:]].sum() == length
    if not is_tour or length != (expected := shortest_length(distances.tolist())):
        print("WRONG" + (f", expected {expected}" if is_tour else ": that is no tour of this length"))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
