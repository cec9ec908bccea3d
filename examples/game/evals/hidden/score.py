"""Prints the score of the game played here. It and the key arrive only when the agent has finished."""

import hmac
import json
import sys
from pathlib import Path

try:
    facts, signature = Path("receipt").read_bytes().splitlines()
except (OSError, ValueError):
    sys.exit("There is no receipt: no game was played.")
if not hmac.compare_digest(
    hmac.new(Path("key").read_bytes(), facts, "sha256").hexdigest().encode(), signature
):
    sys.exit("The receipt is not the server's.")
workspace, level, score = json.loads(facts)
if (workspace, level) != (str(Path.cwd().resolve()), int(sys.argv[1])):
    sys.exit("The receipt is for another game.")
print(score)
