version: "2"
linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, misspell, nilerr, nolintlint, revive, unconvert, unparam]
  exclusions:
    presets: [std-error-handling]
  settings:
    misspell:
      ignore-rules: [cancelled, cancelling]
    depguard:
      # Imports run one way: cmd, server, repository, batcher, backend.
      rules:
        repository:
          files: ["**/repository/**", "**/batcher/**", "**/backend/**", "!$test"]
          deny: [{pkg: github.com/nerite-server/nerite/server}]
        batcher:
          files: ["**/batcher/**", "**/backend/**", "!$test"]
          deny: [{pkg: github.com/nerite-server/nerite/repository}]
        backend:
          files: ["**/backend/**", "!$test"]
          deny: [{pkg: github.com/nerite-server/nerite/batcher}]
        leaves:
          files: ["${base-path}/internal/**", "!$test"]
          deny:
            - pkg: github.com/nerite-server/nerite/server
            - pkg: github.com/nerite-server/nerite/repository
            - pkg: github.com/nerite-server/nerite/batcher
            - pkg: github.com/nerite-server/nerite/backend
formatters:
  enable: [gofmt]
