# One job a board, then one report. Each shell runner is a Jetson with its board's name as a tag, and with a
# virtual environment in ~/venv that holds the CUDA build of llama-cpp-python, pytest-jetson and jinja2.
# The runner tagged `lab` is any one machine with pytest-jetson in ~/venv. It keeps the history.
stages: [gate, reboot, report]

variables:
  HISTORY_SINCE: "2026-01-01"  # Move it on once a loss is accepted for good.

default:
  before_script:
    - export PATH="$HOME/venv/bin:$PATH"
    - mkdir -p records

gate:
  stage: gate
  parallel:
    matrix:
      - BOARD: [orin-nano-super, agx-orin-64gb]
  tags: [$BOARD]
  allow_failure: true  # The report gives the verdict, and `accept` must stay within reach.
  script:
    - pytest-jetson doctor --mode=all
    - pytest --jetson-mode=all --jetson-json="records/$BOARD.json" --junitxml=junit.xml
  artifacts:
    when: always
    paths: [records]
    reports:
      junit: junit.xml

# 7W takes a reboot, which would end a job that ran on the board. So another machine drives it, over ssh.
gate-7w:
  stage: reboot
  allow_failure: true
  tags: [lab]
  script:
    - examples/ci/after-reboot.sh orin-nano-super 7W records/orin-nano-super-7w.json
  artifacts:
    when: always
    paths: [records]

report:
  stage: report
  tags: [lab]
  script:
    # Each record is named, so that a job which left none turns the report red.
    - pytest-jetson report records/orin-nano-super.json records/orin-nano-super-7w.json records/agx-orin-64gb.json --output=report.html --check
  artifacts:
    when: always
    paths: [report.html]

# Add a nightly pipeline schedule to the project. Every night's records are kept, red ones too, in a folder that
# outlives the job.
history:
  stage: report
  tags: [lab]
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - kept="$HOME/jetson-history/$CI_PROJECT_PATH"
    - mkdir -p "$kept/$CI_JOB_ID"
    - cp records/*.json "$kept/$CI_JOB_ID"
    - pytest-jetson history "$kept" --csv > history.csv || true  # The next command gives the verdict.
    - pytest-jetson history "$kept" --since="$HISTORY_SINCE"
  artifacts:
    when: always
    paths: [history.csv]

# Download the baselines that this writes, read the diff, and commit them.
accept:
  stage: report
  when: manual
  tags: [lab]
  script:
    - pytest-jetson accept records/*.json
  artifacts:
    when: always
    paths: [baselines]
