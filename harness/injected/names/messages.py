"""`agent_message`: talking to the agents next to this one."""

from typing import Any

from ..channel import call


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


NAMES: dict[str, object] = {"agent_message": AgentMessage()}
