"""Optional parts. Each can be deleted as its folder and the lines that name it."""
