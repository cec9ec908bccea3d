"""A run and its children, written in formats that other tools open."""
