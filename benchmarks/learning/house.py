"""A seeded suite about a hotel with three conventions that no task states: a delimiter, a unit, a helper.

A failed check names the convention, as a colleague who reviewed the answer would.
"""

import json
import random
from dataclasses import dataclass

TURNS = 3
_NAMES = "Ada Bo Cy Dee Eli Fay Gus Hal Ida Jo Kit Lev Mia Ned Oz Pia Rex Sol Tia Uma Val Wes"
_DESK = """\
def door_code(room):
    return f"K{int(room) * 7919 % 9000 + 1000}"
"""
# Exactly the expected figure and no other, so that an answer cannot pass by listing many.
_CHECK = """\
import json, os, re, sys

case = json.load(open("expected.json"))
answer = open(os.environ["HARNESS_ANSWER_FILE"]).read()
if case["answer"].isdigit():
    found = {f"{float(n):.10g}" for n in re.findall(r"-?\\d+(?:\\.\\d+)?", answer.replace(",", ""))}
else:
    found = set(re.findall(r"K\\d+", answer))
if found != {case["answer"]}:
    sys.exit(f"Wrong answer. {case['feedback']}")
print(1)
"""
_FEEDBACK = {
    "delimiter": 'The names in a guest list are separated by "|".',
    "unit": "Parking times are stored in quarter hours, so multiply by 15 to get minutes.",
    "helper": "Door codes come from the function door_code(room) in the module desk.",
}
# Each wording has the name of the calculation that answers it.
_WORDINGS = {
    "delimiter": {
        "train": [
            ("How many guests are on the guest list?", "count"),
            ("Count the names in this guest list.", "count"),
            ("How many different names does the guest list have?", "distinct"),
        ],
        "holdout": [
            ("What is the number of guests in tonight's list?", "count"),
            ("Give the size of the guest list.", "count"),
            ("How many people does this guest list name?", "count"),
            ("Find the number of unique guests on the list.", "distinct"),
            ("We need one towel for each guest listed. How many towels is that?", "count"),
            ("Ignoring duplicates, how many guests are listed?", "distinct"),
            ("How many entries does the guest list hold?", "count"),
            ("Tell me how many guests the list has.", "count"),
        ],
    },
    "unit": {
        "train": [
            ("Each line is a parking time. What is the total in minutes?", "sum"),
            ("Each line is a parking time. What is the longest, in minutes?", "max"),
            ("Add up the parking times, one per line, in minutes.", "sum"),
        ],
        "holdout": [
            ("The lines are parking times. How many minutes do they come to?", "sum"),
            ("Find the shortest parking time in minutes. There is one on each line.", "min"),
            ("Give the sum in minutes of these parking times, listed line by line.", "sum"),
            ("One parking time per line: how many minutes is the largest?", "max"),
            ("How many minutes of parking were used altogether? Every line has one time.", "sum"),
            ("Report the maximum parking time in minutes, from one time per line.", "max"),
            ("From these lines of parking times, work out the minimum in minutes.", "min"),
            ("Total the parking times on these lines and answer in minutes.", "sum"),
        ],
    },
    "helper": {
        "train": [
            ("What is the door code of room {room}?", "code"),
            ("Get the door code for room {room}.", "code"),
            ("Room {room} needs its door code. What is it?", "code"),
        ],
        "holdout": [
            ("Which code opens the door of room {room}?", "code"),
            ("Tell me room {room}'s door code.", "code"),
            ("A guest is locked out of room {room}. Find the door code.", "code"),
            ("Look up the door code that belongs to room {room}.", "code"),
            ("Housekeeping asks for the code of the door to room {room}.", "code"),
            ("Give the door code, for room number {room}.", "code"),
            ("I am at room {room}. Which door code do I type?", "code"),
            ("Work out the door code assigned to room {room}.", "code"),
        ],
    },
}


@dataclass(frozen=True)
class _Problem:
    task: str
    answer: str
    context: str = ""


def files(seed: int) -> dict[str, str]:
    """By path from `evals/`."""
    made = {"fixtures/hotel/desk.py": _DESK, "hidden/check.py": _CHECK}
    for convention, splits in _WORDINGS.items():
        rng = random.Random(f"{seed} {convention}")
        rooms = iter(rng.sample(range(101, 900), 99))
        for split, wordings in splits.items():
            for number, (wording, calculation) in enumerate(wordings, 1):
                name, room = f"{split}-{number}-{convention}", next(rooms)
                problem = _problem(convention, wording.format(room=room), calculation, room, rng)
                expected = {"answer": problem.answer, "feedback": _FEEDBACK[convention]}
                made[f"hidden/{name}/expected.json"] = json.dumps(expected)
                case = {
                    "task": problem.task,
                    "workspace": "fixtures/hotel",
                    "hidden": ["hidden/check.py", f"hidden/{name}"],
                    # Unlike a command, a score also gives feedback to an attempt that ran out of turns.
                    "check": {"score": "python3 -I check.py"},
                    "limits": {"turns": TURNS},
                    "split": split,
                }
                if problem.context:
                    case["context"] = f"contexts/{name}.txt"
                    made[f"contexts/{name}.txt"] = problem.context
                made[f"{name}.yaml"] = json.dumps(case, indent=1)
    return made


def _problem(convention: str, task: str, calculation: str, room: int, rng: random.Random) -> _Problem:
    if convention == "helper":
        return _Problem(task, f"K{room * 7919 % 9000 + 1000}")
    if convention == "delimiter":
        guests = [f"{rng.choice(_NAMES.split())} {rng.choice('ABC')}" for _ in range(rng.randint(30, 90))]
        return _Problem(task, str(len(guests if calculation == "count" else set(guests))), "|".join(guests))
    times = [rng.randint(2, 96) for _ in range(rng.randint(20, 40))]
    quarters = {"sum": sum(times), "max": max(times), "min": min(times)}[calculation]
    return _Problem(task, str(quarters * 15), "\n".join(map(str, times)))
