"""Learning and testing: self-edits, review, refine, replay, evals and the gate."""
