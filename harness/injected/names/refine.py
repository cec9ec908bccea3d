"""`refine`: having a refiner learn from this run."""

from ..channel import call


class Refine:
    """Have another agent read this run so far and make up to three edits to the harness.

        await refine.run("Why did the first three builds fail?")

    It happens at the end of this turn, at this run's cost, and you are told the result.
    When you already know the lesson, `harness.create` is cheaper.
    """

    async def run(self, instructions: str = "") -> str:
        return str(await call("refine.run", instructions=instructions))

    def __repr__(self) -> str:
        return "<refine: see help(refine)>"


NAMES: dict[str, object] = {"refine": Refine()}
