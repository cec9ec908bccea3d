"""Prompts that the daemon sends later, or again and again."""
