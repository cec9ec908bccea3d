"""Every Git argument, and all parsing of what Git says. Other packages ask named questions.

`command` starts Git. `objects`, `refs`, `history` and `worktree` answer questions, `commits` writes a commit
and `landing` puts it in a checkout. `remotes` talks to other repositories, and `scratch` makes our own.
"""
