# Save as .github/workflows/judge.yml. A pull request must be better than its base, or with the
# label "no-worse" must lose less than 0.01.
name: judge
on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]
permissions:
  contents: read
concurrency: judge-${{ github.event.number }}  # one job at a time adds to this series
jobs:
  judge:
    runs-on: ubuntu-latest
    steps:
      # HEAD is the pull request merged into its base, and HEAD^1 is that base.
      - uses: actions/checkout@v4
        with: {fetch-depth: 2}
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - run: pip install -r requirements.txt  # with Beaker Sweeps
      - uses: actions/cache/restore@v4
        with:
          path: runs
          key: judge-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: judge-
      - name: Judge
        env:
          NO_WORSE: ${{ contains(github.event.pull_request.labels.*.name, 'no-worse') }}
        run: |
          git checkout HEAD^1 -- digits.yaml  # a pull request does not bring its own spec
          flags=(--against HEAD^1 --json --time-limit 5h)
          if [ "$NO_WORSE" = true ]; then flags+=(--no-worse 0.01); fi
          status=0
          orchestrate judge digits.yaml HEAD "${flags[@]}" > verdict.json || status=$?
          summary=$(jq -r '.summary // empty' verdict.json)
          if [ -n "$summary" ]; then cat "$summary" >> "$GITHUB_STEP_SUMMARY"; fi
          exit "$status"
      # Also after a drop: a series that forgot its drops could be tried until it passes.
      - uses: actions/cache/save@v4
        if: always()
        with:
          path: runs
          key: judge-${{ github.run_id }}-${{ github.run_attempt }}
