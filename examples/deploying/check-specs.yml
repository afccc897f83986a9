# For .github/workflows/ in the project's repository.
name: Check specs
on: pull_request
permissions:
  contents: read
defaults:
  run:
    shell: bash  # with pipefail
jobs:
  check:
    runs-on: ubuntu-latest  # `plan` must reach the sources and the control database
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt
      - name: Validate
        run: loadbook validate --env prod
      - name: Plan
        # A fork's pull request is given no secrets.
        if: github.event.pull_request.head.repo.full_name == github.repository
        env:
          CRM_PASSWORD: ${{ secrets.CRM_PASSWORD }}
        # Indented, so that the summary shows it as it is and not as Markdown.
        run: loadbook plan --env prod 2>&1 | sed 's/^/    /' | tee -a "$GITHUB_STEP_SUMMARY"
