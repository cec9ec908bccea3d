"""A harness as files: entries, configuration, Git, and compiling a tree into what a run uses."""
