# Gates every merge request that changes the harness. Policy and cases are read from the target branch.
# Require a passing pipeline and approval by code owners: a request can edit this file.
# For the live level, add your provider's key as a masked variable and `gate.require` to harness.yaml.
# A fork's own pipeline has none of your variables, so there it says `not run`.
harness-gate:
  image: python:3.12-bookworm
  interruptible: true
  timeout: 1 hour
  stage: @STAGE@
  needs: []
  # The gate must run in the same pipeline as your other jobs. Where a request has a branch pipeline and a
  # merge request pipeline, GitLab asks only the second to pass.
  rules:
    - if: @RULE@
  before_script: []
  variables:
    # Where the runner comes from. Keep it pinned to one source and version.
    HARNESS_SOURCE: @SOURCE@
    HARNESS_DIR: @FOLDER@
    GIT_DEPTH: "0"
  script:
    - ': "${HARNESS_SOURCE:?Fill in HARNESS_SOURCE in this job}"'
    - apt-get update -qq && apt-get install -y -qq bubblewrap
    # This fails on a runner whose containers may not make user namespaces. Use one where they may.
    - bwrap --unshare-all --ro-bind / / true
    # Outside the checkout, so that no file of the request can take part.
    - (cd / && python -m venv /opt/harness && /opt/harness/bin/pip install --quiet "$HARNESS_SOURCE" pytest)
    # --trust covers the target branch's settings. The request's own are never used.
    - /opt/harness/bin/harness gate --trust --format junit -o harness-gate.xml
  artifacts:
    when: always
    reports:
      junit: harness-gate.xml
