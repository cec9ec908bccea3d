# Gates every pull request that changes the harness. Policy and cases are read from the base branch.
# Make `gate` a required check, and require review by code owners: a request can edit this file.
name: Harness gate

# Never pull_request_target, which would give a fork's request this repository's secrets.
# A merge queue waits for ever on a required check that does not run for merge_group.
on: [pull_request, merge_group]

permissions:
  contents: read

concurrency:
  group: harness-gate-${{ github.ref }}
  cancel-in-progress: true

jobs:
  gate:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      # Where the runner comes from. Keep it pinned to one source and version.
      HARNESS_SOURCE: @SOURCE@
      HARNESS_DIR: @FOLDER@
      QUEUE_BASE: ${{ github.event.merge_group.base_sha }}
    steps:
      - name: Install the sandbox
        # Ubuntu lets a program make user namespaces only if an AppArmor profile says so.
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq bubblewrap python3-venv
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
          bwrap --unshare-all --ro-bind / / true
      - name: Install the runner
        # Before the checkout, so that no file of the request can take part.
        run: |
          : "${HARNESS_SOURCE:?Fill in HARNESS_SOURCE in this workflow}"
          python3 -m venv "$RUNNER_TEMP/harness"
          "$RUNNER_TEMP/harness/bin/pip" install --quiet "$HARNESS_SOURCE" pytest
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.head.sha || github.sha }}
          fetch-depth: 0
          persist-credentials: false
      - name: Gate
        # For the live level, add your provider's key here and `gate.require` to harness.yaml. A fork's
        # request gets no secrets, so there it says `not run`.
        # env:
        #   ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        #
        # --trust covers the base's settings. The request's own are never used.
        run: |
          "$RUNNER_TEMP/harness/bin/harness" gate --trust ${QUEUE_BASE:+--base "$QUEUE_BASE"} \
            --format markdown -o "$GITHUB_STEP_SUMMARY"
