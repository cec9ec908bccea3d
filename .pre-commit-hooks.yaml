# For a harness in another folder, add `args: [-H, FOLDER]`.
- id: harness-check
  name: harness check
  description: Validate a harness's settings, entries and cases, without running any of its code.
  entry: harness check
  language: python
  pass_filenames: false
  files: (^|/)(harness\.(yaml|lock)|\.mcp\.json|(prompts|agents|skills|memories|evals)/.*)$
