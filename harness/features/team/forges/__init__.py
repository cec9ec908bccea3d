"""The forges that hold a team's requests. `finding.py` chooses one by its address."""
