# One job a board, then one report. Each runner is a Jetson with its board's name as a label, and with a
# virtual environment in ~/venv that holds the CUDA build of llama-cpp-python, pytest-jetson and jinja2.
# The runner labelled `lab` is any one machine with pytest-jetson in ~/venv. It keeps the history.
name: jetson

on:
  push:
    branches: [main]
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      accept:
        description: Turn this run's results into baselines
        type: boolean

env:
  BOARDS: orin-nano-super,agx-orin-64gb
  HISTORY_SINCE: "2026-01-01"  # Move it on once a loss is accepted for good.

jobs:
  gate:
    strategy:
      fail-fast: false
      matrix:
        board: [orin-nano-super, agx-orin-64gb]
    runs-on: [self-hosted, "${{ matrix.board }}"]
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - run: echo "$HOME/venv/bin" >> "$GITHUB_PATH"
      - run: pytest-jetson doctor --mode=all
      - run: pytest --jetson-mode=all --jetson-json=records/${{ matrix.board }}.json --junitxml=junit.xml
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: record-${{ matrix.board }}
          path: records

  # 7W takes a reboot, which would end a job that ran on the board. So another machine drives it, over ssh.
  gate-7w:
    needs: gate
    if: ${{ !cancelled() }}
    runs-on: [self-hosted, lab]
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - run: examples/ci/after-reboot.sh orin-nano-super 7W records/orin-nano-super-7w.json
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: record-orin-nano-super-7w
          path: records

  report:
    needs: [gate, gate-7w]
    if: ${{ !cancelled() }}
    runs-on: [self-hosted, lab]
    steps:
      - uses: actions/checkout@v4
      - run: echo "$HOME/venv/bin" >> "$GITHUB_PATH" && mkdir -p records
      - uses: actions/download-artifact@v4
        with:
          pattern: record-*
          merge-multiple: true
          path: records
      - run: pytest-jetson report records --expect="$BOARDS" --format=markdown >> "$GITHUB_STEP_SUMMARY"
      - run: pytest-jetson report records --expect="$BOARDS" --output=report.html --check
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: report
          path: report.html
      - if: ${{ !cancelled() && inputs.accept }}
        run: pytest-jetson accept records/*.json
      # Download these, read the diff, and commit them.
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() && inputs.accept }}
        with:
          name: baselines
          path: baselines

  # Every night's records are kept, red ones too, in a folder that outlives the job.
  history:
    needs: [gate, gate-7w]
    if: ${{ !cancelled() && github.event_name == 'schedule' }}
    runs-on: [self-hosted, lab]
    steps:
      - uses: actions/checkout@v4
      - run: echo "$HOME/venv/bin" >> "$GITHUB_PATH" && mkdir -p records
      - uses: actions/download-artifact@v4
        with:
          pattern: record-*
          merge-multiple: true
          path: records
      - run: |
          kept="$HOME/jetson-history/$GITHUB_REPOSITORY"
          mkdir -p "$kept/$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT"
          cp records/*.json "$kept/$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT"
          pytest-jetson history "$kept" --csv > history.csv || true  # The next command gives the verdict.
          pytest-jetson history "$kept" --since="$HISTORY_SINCE"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: history
          path: history.csv
