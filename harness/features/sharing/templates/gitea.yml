# Gates every pull request that changes the harness. Policy and cases are read from the base branch.
# Make this a required check, and require an approval: a request can edit this file.
name: Harness gate

# Never pull_request_target, which would give a fork's request this repository's secrets.
on: pull_request

jobs:
  gate:
    # A label of your runner, whose containers must be allowed to make user namespaces.
    runs-on: ubuntu-latest
    container: node:22-bookworm
    timeout-minutes: 60
    env:
      # Where the runner comes from. Keep it pinned to one source and version.
      HARNESS_SOURCE: @SOURCE@
      HARNESS_DIR: @FOLDER@
    steps:
      - name: Install the sandbox
        run: |
          apt-get update -qq
          apt-get install -y -qq bubblewrap python3-venv
          bwrap --unshare-all --ro-bind / / true
      - name: Install the runner
        # Before the checkout, so that no file of the request can take part.
        run: |
          : "${HARNESS_SOURCE:?Fill in HARNESS_SOURCE in this workflow}"
          python3 -m venv /opt/harness
          /opt/harness/bin/pip install --quiet "$HARNESS_SOURCE"
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          fetch-depth: 0
          persist-credentials: false
      - name: Gate
        # For the live level, add your provider's key under `env` here, and `gate.require` to harness.yaml.
        # --trust covers the base's settings. The request's own are never used.
        run: /opt/harness/bin/harness gate --trust
