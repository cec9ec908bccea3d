# The recording's replies were scripted. It tests the skill's code, and says nothing of any model.
task: Which tests should run after a change to harness/git/refs.py?
workspace: fixtures/scripted-skill
project: layout@path-76022c994a3397a9
check:
  contains: test_refs.py
split: train
recording: recordings/scripted-skill
