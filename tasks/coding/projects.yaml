# The kinds of project. Of those whose `files` a commit has, the one with the most test files is chosen, and of
# those the first. projects.py says what each key means.

- name: Python
  files: {}
  test_endings: [.py]
  runners: [pytest, unittest]
  reads: python
  requirements: [uv]
  setup: uv pip install --quiet --compile-bytecode {arguments}

- &node
  name: pnpm
  files: {package.json: '"packageManager":\s*"pnpm@(?P<version>[\w.-]+)'}
  test_endings: [.js, .cjs, .mjs, .jsx, .ts, .cts, .mts, .tsx]
  runners: [vitest, jest, mocha, node]
  reads: node
  program: node
  setup: CI=true npx --yes pnpm@{version} install --no-frozen-lockfile
- <<: *node
  files: {package.json: "", pnpm-lock.yaml: "lockfileVersion: .?5"}
  version: "7"
- <<: *node
  files: {package.json: "", pnpm-lock.yaml: "lockfileVersion: .?6"}
  version: "8"
- <<: *node
  files: {package.json: "", pnpm-lock.yaml: ""}
  version: "10"

- &yarn
  <<: *node
  name: Yarn
  files: {package.json: '"packageManager":\s*"yarn@(?P<version>[2-9][\w.-]+)'}
  setup: >-
    YARN_NODE_LINKER=node-modules YARN_ENABLE_IMMUTABLE_INSTALLS=false
    YARN_NPM_REGISTRY_SERVER=$(npm config get registry) npx --yes --package @yarnpkg/cli-dist@{version} yarn install
- <<: *yarn
  files: {package.json: "", yarn.lock: "__metadata:"}
  version: "4"
- <<: *yarn
  files: {package.json: "", yarn.lock: ""}
  setup: npx --yes yarn@1 install --non-interactive --ignore-engines

# `npm install` keeps to a lock file too, and unlike `npm ci` it accepts one that is out of date.
- <<: *node
  name: npm
  files: {package.json: ""}
  setup: npm install --no-audit --no-fund

- name: Go
  files: {go.mod: ""}
  test_endings: [.go]
  runners: [go]
  program: go
  setup: go mod download
  # Each run has a new HOME, and would compile the standard library again. None of the project's code is cached.
  after_setup: |
    others=$(go list -e -deps -test -f '{{if not .Module}}{{.ImportPath}}{{end}}' ./... | grep -v '[. ]' || true)
    GOCACHE="$DEPENDENCIES/go-cache" go build $others testing
    rm -f "$DEPENDENCIES/go-cache/trim.txt"
  activate: |
    export GOCACHE="$HOME/.go-cache" GOFLAGS=-vet=off GOPROXY=off
    [ -d "$GOCACHE" ] || cp -rs "$DEPENDENCIES/go-cache" "$GOCACHE" 2>/dev/null || true

- name: Rust
  files: {Cargo.toml: ""}
  test_endings: [.rs]
  runners: [cargo]
  program: cargo
  setup: cargo vendor --respect-source-config --versioned-dirs "$DEPENDENCIES/crates" > "$DEPENDENCIES/config.toml"
  activate: export CARGO_HOME="$DEPENDENCIES" CARGO_TARGET_DIR="$HOME/.cargo-target" CARGO_NET_OFFLINE=true
