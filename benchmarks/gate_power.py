"""How often the gate's test is right, in a seeded simulation. No model is called.

Each case has a true pass rate, drawn between 0.25 and 0.75, which an edit shifts by a fixed amount.
Exits 1 if an edit that does nothing is `better` more than 5% of the time, or a 20-point drop is `worse`
less than 90% of the time.
"""

import argparse
import random
import sys
from collections import Counter

from harness.proof.statistics import Verdict, sign_flip


def simulate(shift: float, cases: int, repeats: int, trials: int, seed: int) -> Counter[Verdict]:
    chance = random.Random(f"{seed} {shift}")

    def observed(rate: float) -> float:
        return sum(chance.random() < rate for _ in range(repeats)) / repeats

    def trial() -> Verdict:
        rates = [chance.uniform(0.25, 0.75) for _ in range(cases)]
        return sign_flip([observed(rate + shift) - observed(rate) for rate in rates])[0]

    return Counter(trial() for _ in range(trials))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("cases", 40), ("repeats", 3), ("trials", 5000), ("seed", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    found = {shift: simulate(shift, **vars(given)) for shift in (0.0, -0.2, -0.1, 0.2)}
    print(f"{given.cases} cases, {given.repeats} repeats, {given.trials} trials, seed {given.seed}")
    print("true change  better   worse  inconclusive")
    for shift, verdicts in found.items():
        better, worse, neither = (verdicts[v] / given.trials for v in ("better", "worse", "inconclusive"))
        print(f"{shift * 100:+11.0f}  {better:6.1%}  {worse:6.1%}  {neither:12.1%}")
    return int(found[0.0]["better"] > 0.05 * given.trials or found[-0.2]["worse"] < 0.9 * given.trials)


if __name__ == "__main__":
    sys.exit(main())
