"""Evals: cases, attempts at them on one machine or many, their results, and the statistics of a change."""
