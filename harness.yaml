# The harness for working on Git Harness itself. The one that `harness init` gives is in harness/starter/.
format: 1

adopt: review

rules:
  - Never weaken a test to make it pass, and never change tests/fixtures/format-1.
  - A test never reaches a model provider.
