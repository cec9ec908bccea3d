# The recording's replies were scripted. It tests the skills' code, and says nothing of any model.
task: Which file declares `discounted`, and does `sh check.sh` pass?
workspace: fixtures/scripted-skills
project: shop
check:
  contains: prices.py
split: train
recording: recordings/scripted-skills
