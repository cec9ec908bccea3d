"""Writing a bench's cases, and running them with `harness eval`."""

import json


def case(name, task="Answer.", **keys):
    return {f"evals/{name}.yaml": json.dumps({"task": task, "check": {"contains": "yes"}, **keys})}


def flags(**options):
    """`dry_run=True, limit=2` as `--dry-run --limit 2`."""
    named = {
        f"--{key.replace('_', '-')}": value for key, value in options.items() if value not in (None, False)
    }
    return [word for flag, value in named.items() for word in ([flag] if value is True else [flag, value])]


def suite(bench, *names, **options):
    done = bench.call("eval", *names, *flags(**options), "--trust", "--json", expect=None)
    assert done.json, done.stderr
    return done.json


def outcomes(report):
    return {attempt.case: attempt.outcome for attempt in report.attempts}
