"""`harness mine`: cases from a project's own history."""
