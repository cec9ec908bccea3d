"""Every command and its one line of help, so that `harness --help` imports none of them."""

GROUPS: dict[str, dict[str, str]] = {
    "Work": {
        "chat": "Talk with an agent (also plain `harness`)",
        "run": "Do one task and print the answer",
        "resume": "Continue a run, with a new message if you like",
        "fork": "Start a new run from a copy of another",
        "undo": "Put back the files that an agent changed",
    },
    "Watch": {
        "agents": "Watch every run and child, live",
        "ps": "List the runs that are under way",
        "attach": "Follow a run as it works",
        "send": "Send a message to a run",
        "stop": "End a run and all its children",
        "approve": "List, grant or deny what agents ask for",
        "runs": "List past runs",
        "show": "Print a run's trajectory",
        "usage": "Show tokens, cost and latency",
        "serve": "Open the review page",
    },
    "Learn": {
        "refine": "Learn from a run, as commits",
        "review": "Show pending edits with their evidence",
        "accept": "Adopt an edit",
        "reject": "Turn an edit down, with a reason",
        "promote": "Move a lesson to the project's or the team's harness",
        "propose": "Open a pull request for edits",
        "sync": "Bring in the team's merged and closed requests",
        "revert": "Undo an adopted edit",
        "log": "List edits and what became of them",
        "why": "Show how an entry came to be",
        "rate": "Mark a run good or bad",
        "prune": "Propose removing entries that no longer help",
        "evolve": "Search for a better harness on the evals",
    },
    "Test": {
        "check": "Validate the harness's files",
        "compile": "Print the prompt and entries that a run gets",
        "search": "Find entries",
        "replay": "Run a trajectory's cells again and compare",
        "pin": "Turn a run into a case and a recording",
        "mine": "Make cases from the project's history",
        "eval": "Run the cases",
        "gate": "Test a change to the harness",
        "bisect": "Find the commit that broke a case",
    },
    "Share": {
        "init": "Make a harness",
        "use": "Choose your team's harness",
        "add": "Take entries from another repository",
        "update": "Merge upstream changes to added entries",
        "remove": "Take added entries out",
        "trust": "Allow a harness that you did not make to run",
        "import": "Bring in another tool's skills, agents and rules",
        "export": "Write the harness for another tool, or runs for training",
        "login": "Sign in to an MCP server that needs OAuth",
        "acp": "Be an agent for an ACP editor",
        "slack": "Be the team's agent in Slack",
        "mcp": "Serve the harness to other agents",
    },
    "Operate": {
        "schedule": "Run prompts later or repeatedly",
        "status": "Show the daemon",
        "doctor": "Check the set-up and say how to mend it",
        "gc": "Free old runs, checkpoints and caches",
        "shutdown": "End the daemon",
    },
}
COMMANDS = {name: summary for group in GROUPS.values() for name, summary in group.items()}
# Those that `harness --help` lists.
FIRST_WEEK = (
    *("init", "chat", "run", "resume", "undo", "runs", "show"),
    *("refine", "review", "accept", "reject", "doctor"),
)

# The commands in each module of `commands`. The function for `run` is `run_command`, and so on.
_HELD = {
    "work": "chat run resume fork",
    "steer": "agents ps attach send stop approve",
    "past": "runs show usage undo rate",
    "review": "refine review accept reject revert",
    "history": "log why",
    "promote": "promote",
    "team": "propose sync",
    "entries": "init trust check compile search",
    "proof": "replay pin eval gate bisect",
    "mining": "mine",
    "sharing": "use add update remove import export",
    "servers": "serve login acp mcp slack",
    "upkeep": "status doctor gc shutdown",
    "prune": "prune",
    "evolve": "evolve",
    "schedule": "schedule",
}
MODULES = {name: module for module, names in _HELD.items() for name in names.split()}
