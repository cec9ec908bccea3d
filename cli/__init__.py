"""The command line and its views. They hold no logic of their own."""
