pytest: {command: "pytest -q {tests}", recognised_by: 'pytest'}
unittest: {command: "python -m unittest {tests}", recognised_by: 'unittest'}
vitest: {command: "vitest run {tests}", recognised_by: 'vitest'}
jest: {command: "jest {tests}", recognised_by: 'jest'}
mocha: {command: "mocha {tests}", recognised_by: 'mocha'}
node: {command: "node --test {tests}", recognised_by: 'node .*--test'}
go: {command: "go test {tests}", recognised_by: 'go test'}
cargo: {command: "cargo test --offline {tests}", recognised_by: 'cargo test'}
