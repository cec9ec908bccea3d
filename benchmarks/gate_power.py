"""How often the live gate is right, and how many attempts it makes, in a seeded simulation with no model.

Each case has a true pass rate, drawn from `--rates`, which an edit shifts by a fixed amount. The same draws
go to the whole plan, as `eval` runs it, and to the gate, with and without the base's results from earlier.
Exits 1 if the gate calls an edit that does nothing `better` or `worse` more than 5% of the time, or finds a
20-point change less often than the whole plan by over one point.
"""

import argparse
import random
import sys
from collections import Counter
from statistics import fmean

from harness.proof.sequential import BATCH, settled
from harness.proof.statistics import Verdict, sign_flip

WAYS = ("whole plan", "gate, base reused", "gate, first time")
Draws = list[tuple[list[float], list[float]]]


def play(draws: Draws, repeats: int, way: str) -> tuple[Verdict, int]:
    """The verdict, and the attempts made for it."""
    reused = way == WAYS[1]
    seen: Draws = [(list(base) if reused else [], []) for base, _ in draws]
    batches = [(repeat, start) for repeat in range(repeats) for start in range(0, len(draws), BATCH)]
    for repeat, start in batches:
        for (base, head), (old, new) in zip(draws[start : start + BATCH], seen[start:], strict=False):
            old += [] if reused else [base[repeat]]
            new.append(head[repeat])
        if way != WAYS[0] and settled(seen, repeats):
            break
    verdict = sign_flip([fmean(new) - fmean(old) for old, new in seen if new])[0]
    return verdict, sum(len(new) for _, new in seen) * (1 if reused else 2)


def simulate(
    shift: float, cases: int, repeats: int, trials: int, seed: int, rates: tuple[float, float] = (0.25, 0.75)
) -> dict[str, tuple[Counter[Verdict], float]]:
    """For each way, its verdicts and its mean number of attempts."""
    chance = random.Random(f"{seed} {shift}")
    played: dict[str, list[tuple[Verdict, int]]] = {way: [] for way in WAYS}

    def observed(rate: float) -> list[float]:
        return [float(chance.random() < rate) for _ in range(repeats)]

    for _ in range(trials):
        true = [chance.uniform(*rates) for _ in range(cases)]
        draws = [(observed(rate), observed(rate + shift)) for rate in true]
        for way in WAYS:
            played[way].append(play(draws, repeats, way))
    return {way: (Counter(v for v, _ in each), fmean(n for _, n in each)) for way, each in played.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("cases", 40), ("repeats", 3), ("trials", 5000), ("seed", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--rates", type=float, nargs=2, default=(0.25, 0.75), metavar=("LOW", "HIGH"))
    given = parser.parse_args()
    found = {shift: simulate(shift, **vars(given)) for shift in (0.0, -0.1, -0.2, 0.2)}
    print(f"{given.cases} cases, {given.repeats} repeats, {given.trials} trials, seed {given.seed}")
    print("true change  way                better   worse  attempts")
    for shift, ways in found.items():
        for way, (verdicts, attempts) in ways.items():
            better, worse = (verdicts[each] / given.trials for each in ("better", "worse"))
            print(f"{shift * 100:+11.0f}  {way:<17}  {better:6.1%}  {worse:6.1%}  {attempts:8.0f}")
    wrong = max(found[0.0][way][0][each] for way in WAYS for each in ("better", "worse"))
    missed = max(found[-0.2][WAYS[0]][0]["worse"] - found[-0.2][way][0]["worse"] for way in WAYS)
    return int(wrong > 0.05 * given.trials or missed > 0.01 * given.trials)


if __name__ == "__main__":
    sys.exit(main())
