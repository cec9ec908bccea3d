"""reasoning-gym. Its grader gives partial credit, even for extra words, so only a full score passes."""

import contextlib
import json
import os
import sys
from pathlib import Path

import reasoning_gym

# Chosen before any model ran: each has short questions, and needs a few lines of code.
GENERATORS = "base_conversion bitwise_arithmetic count_primes prime_factorization word_sequence_reversal"
TRAIN, HOLDOUT = 4, 8  # for each generator


def make(seed: int) -> None:
    for generator in os.environ.get("GENERATORS", "").split() or GENERATORS.split():
        # An item's own seed is the data set's plus its place, so neighbouring seeds would share items.
        items = reasoning_gym.create_dataset(generator, seed=1000 * (seed + 1), size=200)
        distinct = list({item["question"]: item for item in items}.values())
        for number, item in enumerate(distinct[: TRAIN + HOLDOUT]):
            problem = {
                "name": f"{number:02}-{generator.replace('_', '-')}",
                "split": "train" if number < TRAIN else "holdout",
                "task": item["question"].strip(),
                "expected": item,
                "solution": [f"finish({item['answer']!r})"],
            }
            print(json.dumps(problem, default=str))


def grade() -> None:
    item = json.loads(Path("expected.json").read_text())
    answer = Path(os.environ["HARNESS_ANSWER_FILE"]).read_text().strip()
    score = 0
    with contextlib.suppress(ValueError):  # Some graders cannot read an answer that has words in it.
        score = reasoning_gym.get_score_answer_fn(item["metadata"]["source_dataset"])(answer, item)
    if score < 1:
        sys.exit(f"Wrong answer. Expected: {item['answer']}")
    print(1)


if __name__ == "__main__":
    make(int(sys.argv[2])) if sys.argv[1] == "make" else grade()
