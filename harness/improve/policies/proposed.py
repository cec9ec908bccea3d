"""`adopt: pr`: an edit's author uses it from when it is proposed until it is merged or closed."""

import asyncio

from harness.runtime.policy import Policy


class Proposed(Policy):
    order = 14  # before `SelfEdits`, whose edits may build on these, and which drops each once it is decided

    async def opened(self) -> None:
        run, tree = self.run, self.run.tree
        fixed = run.start.fixed_tree or run.start.purpose == "eval"
        if run.parent or fixed or "pr" not in tree.config.adopt.values():
            return
        from harness.improve.team.proposed import awaited

        for each in await asyncio.to_thread(awaited, tree.repository, tree.config):
            if each.obstacle:
                run.remark(f"{each.edit} is proposed, and not in use: {each.obstacle}.", warning=True)
            else:
                await tree.view.apply(each.edit, each.changes)
                run.remark(f"Using {each.edit} until `harness sync` finds its request merged or closed.")
