# How each test runner is asked for a report. A user's command is the first runner that it is recognised as.
#
# command        what the agent is shown, unless the project has its own
# recognised_by  a regular expression for the runner's part of a command
# files          a regular expression for the files that it can run
# arguments      what `{tests}` stands for: the files (the default), their `folders`, or `nothing`
# whole          what it stands for when all tests are run. `{files}` lists every test file
# variables      exported first. They reach the runner through any script that starts it
# options        added to the command
# without        a regular expression for options that would hide results
# report         its format, which runners.py reads
# by_name        true if the report does not say which file a test is in
pytest:
  command: pytest -q {tests}
  recognised_by: \bpy\.?test\b
  files: \.py$
  variables: &pytest >-
    PYTEST_PLUGINS=runner_log
    PYTEST_ADDOPTS="--assert=plain --tb=line --continue-on-collection-errors --rootdir='$PWD'"
  report: events
unittest:
  command: python -m unittest {tests}
  recognised_by: -m ?unittest\b
  files: \.py$
  whole: "{files}"  # discovery skips a folder that has no __init__.py
  variables: &unittest PYTHONPATH="$HOME/.plugins/unittest_hook:$PYTHONPATH"
  report: events
vitest:
  command: vitest run {tests}
  recognised_by: \bvitest\b
  files: &javascript \.[cm]?[jt]sx?$
  options: --reporter=default --reporter=json --outputFile="$TEST_REPORT"
  without: --(reporter|outputFile\S*?|bail)[= ]\S+
  report: jest
jest:
  command: jest {tests}
  recognised_by: \bjest\b|\breact-scripts test\b
  files: *javascript
  options: --json --outputFile="$TEST_REPORT"
  without: --bail(=\d+)?|--outputFile[= ]\S+
  report: jest
mocha:
  command: mocha {tests}
  recognised_by: \b_?mocha\b
  files: *javascript
  options: --reporter json-stream --no-bail
  without: (--reporter|-R)[= ]\S+|--bail|-b
  report: mocha
node:
  command: node --test {tests}
  recognised_by: \b(node|tsx)\b[^;&|]* --test(?!\S)
  files: *javascript
  variables: NODE_OPTIONS="$NODE_OPTIONS --test-reporter=$HOME/.plugins/node_reporter.js"
  without: --test-reporter(-destination)?[= ]\S+
  report: events
go:
  command: go test {tests}
  recognised_by: \bgo test\b
  files: _test\.go$
  arguments: folders
  whole: ./...
  variables: GOFLAGS="$GOFLAGS -json"
  without: -failfast
  report: go
  by_name: true
cargo:
  command: cargo test --offline
  recognised_by: \bcargo( \+\S+)? test\b
  files: \.rs$
  arguments: nothing
  options: --no-fail-fast
  without: -q|--quiet|--no-fail-fast|--nocapture
  report: cargo
  by_name: true
# Any other command. It may start pytest, unittest or shell scripts, or write JUnit XML to $TEST_REPORT.
other:
  files: \.(?!(md|rst|txt|json|ya?ml|toml|xml|html|csv|sql|snap)$)\w+$
  variables: [*pytest, *unittest]
  report: junit
