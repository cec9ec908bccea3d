"""Which level of the gate catches which harmful change, and whether a harmless one fails."""
