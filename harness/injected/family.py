"""Other agents and models as function calls: `rlm`, `agents`, `agent_message` and `llm`."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

from .channel import HostError, bindings, call
from .snapshots import save_value

_IN_FLIGHT = 64  # Prompts wait here, in the kernel, so that the host holds few at a time.


class Subagent:
    """A subagent at work. `name` and `run` identify it; `branch` holds its work if it has a worktree."""

    def __init__(self, run: str, name: str, branch: str | None = None, status: str = "running") -> None:
        self.run, self.name, self.branch = run, name, branch
        self.status = status  # when this handle was made or last waited on

    async def result(self) -> Any:
        """Wait for its answer. Raises HostError if it failed. Waiting does not use up the cell's time."""
        answer = await call("rlm.result", run=self.run or self.name)
        self.status = "done"
        return answer

    async def send(self, text: str, mode: str = "steer") -> dict[str, str]:
        """Message it. A finished one starts again with its history and variables; await `result()` anew."""
        receipts = await call(
            "agent_message.send",
            text=text,
            receiver_role="child",
            receiver_name=self.run or self.name,
            mode=mode,
        )
        return dict(receipts[0])

    async def stop(self) -> None:
        """End it, and its own subagents."""
        await call("rlm.stop", run=self.run or self.name)

    def __repr__(self) -> str:
        return f"<subagent {self.name}{f' on {self.branch}' if self.branch else ''}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _handle, (self.run, self.name, self.branch, self.status)


def _handle(*fields: Any) -> Subagent:
    """Parked variables name this function."""
    return Subagent(*fields)


def _shape(value: object) -> str:
    kind = type(value).__name__
    if isinstance(value, str):
        return f"a str of {len(value):,} characters in {value.count(chr(10)) + 1:,} lines"
    if isinstance(value, Mapping):
        keys = ", ".join(repr(key)[:40] for key, _ in zip(value, range(8), strict=False))
        return f"a {kind} of {len(value):,} items, with keys {keys}{', …' if len(value) > 8 else ''}"
    if isinstance(shape := getattr(value, "shape", None), tuple):
        return f"a {kind} of shape {shape}"
    return f"a {kind} of {len(value):,} items" if isinstance(value, Sized) else f"a {kind}"


class Rlm:
    """Start a subagent: a full run with its own kernel, which sees only the task and `context`.

        h = await rlm("List the dates in `context`.", context=text, schema={"type": "array"})
        dates = await h.result()
        results = await rlm.map(["task one", {"task": "task two", "context": rows}])

    `await rlm(...)` returns a handle at once. A result that you do not await arrives as a message.

    name        how you and its siblings address it
    agent       a spec from the harness; `agents.NAME(task)` does the same
    model       another model than yours
    context     any picklable value; it becomes the child's `context`, and stays out of its prompt
    schema      a JSON Schema that its answer must fit
    max_tokens  a limit for it and its own subagents. Input counts: thousands for each call
    sandbox     readonly, workspace, network or off; a wider one than yours needs a person's approval
    worktree    True gives it a Git worktree of your files as they are, and commits its work to `h.branch`.
                Take that with `!git diff --binary start/BRANCH BRANCH | git apply`
    """

    async def __call__(
        self,
        task: str,
        *,
        name: str | None = None,
        agent: str | None = None,
        model: str | None = None,
        context: object = None,
        schema: dict[str, Any] | None = None,
        max_tokens: int | None = None,
        sandbox: str | None = None,
        worktree: bool = False,
    ) -> Subagent:
        options = {"name": name, "agent": agent, "model": model, "schema": schema, "max_tokens": max_tokens}
        given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
        if context is not None:
            given |= {"saved_context": save_value(context), "context_shape": _shape(context)}
        return Subagent(**await call("rlm.spawn", task=task, sandbox=sandbox, worktree=worktree, **given))

    async def map(self, tasks: Iterable[str | Mapping[str, Any]], **shared: Any) -> list[Any]:
        """Run many and return their answers in order, with the exception in a failed one's place.

        A task is a string, or a dict of `rlm`'s arguments. Keyword arguments apply to all.
        """
        if isinstance(tasks, str):
            raise TypeError("rlm.map takes a list of tasks. For one task, use rlm(task).")
        started: list[Subagent | Exception] = []
        for task in tasks:
            try:
                started.append(
                    await self(**{**shared, **({"task": task} if isinstance(task, str) else task)})
                )
            except (HostError, PermissionError, ValueError) as error:
                started.append(error)
        answers: list[Any] = []
        for child in started:
            try:
                answers.append(await child.result() if isinstance(child, Subagent) else child)
            except HostError as error:
                answers.append(error)
        return answers

    def get(self, name: str) -> Subagent:
        """The handle of the subagent with this name."""
        return Subagent("", name)

    async def list_subagents(self) -> list[Subagent]:
        """Handles of your subagents, each with its `status`."""
        return [Subagent(**row) for row in await call("rlm.list")]

    async def delete_subagent(self, handle: Subagent | str) -> None:
        """Stop it and drop its variables. Its trajectory is kept."""
        await call("rlm.delete", run=handle if isinstance(handle, str) else handle.run or handle.name)

    def __repr__(self) -> str:
        return "<rlm: see help(rlm)>"


rlm = Rlm()


class Agents:
    """The harness's subagents. `h = await agents.NAME(task, ...)` takes the arguments of `rlm`."""

    def __getitem__(self, wanted: str) -> Any:
        known = bindings.agents
        name = wanted if wanted in known else next((n for n in known if n.replace("-", "_") == wanted), None)
        if name is None:
            raise KeyError(
                f"There is no agent {wanted!r}. There are: {', '.join(list(known)[:30]) or 'none'}."
            )

        async def start(task: str, **options: Any) -> Subagent:
            return await rlm(task, agent=name, **options)

        start.__name__ = start.__qualname__ = f"agents.{name.replace('-', '_')}"
        start.__doc__ = known[name]
        return start

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError as error:
            raise AttributeError(*error.args) from None

    def __iter__(self) -> Iterator[str]:
        return iter(bindings.agents)

    def __dir__(self) -> list[str]:
        return [name.replace("-", "_") for name in self]

    def __repr__(self) -> str:
        lines = [f"agents.{name.replace('-', '_')}: {about}" for name, about in bindings.agents.items()]
        return "\n".join(lines) or "There are no agents."


class AgentMessage:
    """Messages to your parent, your siblings and your children. Replies arrive as messages."""

    async def send(
        self,
        text: str,
        receiver_role: str | None = None,
        receiver_name: str | None = None,
        mode: str = "steer",
    ) -> Any:
        """Send `text`, by default to your parent, and return a receipt.

        receiver_role  "parent", "sibling" or "child"
        receiver_name  one agent. A role with no name, or "*", is a broadcast, and returns a list of receipts
        mode           "steer" is read at the receiver's next turn, "follow_up" when it would otherwise finish
        """
        receipts = await call(
            "agent_message.send",
            text=text,
            receiver_role=receiver_role,
            receiver_name=receiver_name,
            mode=mode,
        )
        broadcast = receiver_name == "*" or (receiver_name is None and receiver_role in ("sibling", "child"))
        return receipts if broadcast else receipts[0]

    async def status(self, receipt: dict[str, str] | str) -> str:
        """Whether a message is still "queued" or was "delivered" to the receiver's model."""
        message = receipt if isinstance(receipt, str) else receipt["id"]
        return str(await call("agent_message.status", id=message))

    async def list_agents(self) -> list[dict[str, str]]:
        """Those whom you can message: name, role, status and task."""
        return list(await call("agent_message.list"))

    async def recent(self, name: str, limit: int = 8) -> list[dict[str, str]]:
        """The last turns of one of them."""
        return list(await call("agent_message.recent", name=name, limit=limit))

    def __repr__(self) -> str:
        return "<agent_message: see help(agent_message)>"


class Llm:
    """Ask a model that has no tools and sees only the prompt.

        verdict = await llm(f"Is this a complaint?\\n{text}", schema={"type": "boolean"})
        notes = await llm.map(f"Note each date in:\\n{chunk}" for chunk in chunks)

    It returns text, or with `schema` a value that fits it. It also takes `model`, `system` and `max_tokens`.
    """

    async def __call__(self, prompt: str, schema: dict[str, Any] | None = None, **options: Any) -> Any:
        return await call("llm", prompt=prompt, schema=schema, **options)

    async def map(
        self, prompts: Iterable[str], schema: dict[str, Any] | None = None, **options: Any
    ) -> list[Any]:
        """Ask many at once. The answers are in order, with the exception in a failed one's place."""
        if isinstance(prompts, str):
            raise TypeError("llm.map takes a list of prompts. For one prompt, use llm(prompt).")
        answers: dict[int, Any] = {}
        numbered = enumerate(prompts)

        async def work() -> None:
            for number, prompt in numbered:
                try:
                    answers[number] = await self(prompt, schema, **options)
                except (HostError, ValueError) as error:
                    answers[number] = error

        workers = [asyncio.ensure_future(work()) for _ in range(_IN_FLIGHT)]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
        return [answers[number] for number in range(len(answers))]

    def __repr__(self) -> str:
        return "<llm: see help(llm)>"
