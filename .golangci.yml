version: "2"

formatters:
  enable: [gofumpt, goimports]
  settings:
    gofumpt:
      module-path: neso
    goimports:
      local-prefixes: [neso/]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

run:
  allow-serial-runners: true

linters:
  default: standard
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - exptostd
    - gocheckcompilerdirectives
    - gocritic
    - godox
    - intrange
    - makezero
    - modernize
    - nilnesserr
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - usetesting
    - wastedassign

  exclusions:
    presets: [comments, std-error-handling]
    rules:
      # C libraries hand back addresses as integers.
      - path: ^internal/native/
        linters: [govet]
        text: "^unsafeptr:"

  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments: [{ allow-types-before: "*testing.T,*testing.B,testing.TB" }]
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: errorf
        - name: increment-decrement
        - name: indent-error-flow
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: var-declaration

    # Imports point down this list, from cmd at the top to pb at the bottom. Each rule has the
    # files of one layer and denies them the layers above. Tests may import anything.
    depguard:
      rules:
        client:
          files: ["**/client/*.go", "!**/internal/**", "!$test"]
          deny: [{ pkg: neso/, desc: the client is public and imports nothing of the server }]
        tune:
          files: ["**/internal/tune/**", "**/internal/diff/**", "**/internal/check/**", "!$test"]
          deny: [
            &cli { pkg: neso/internal/cli, desc: it is in a higher layer },
          ]
        perf:
          files: ["**/internal/perf/**", "**/internal/report/**", "!$test"]
          deny: [
            *cli,
            &tune { pkg: neso/internal/tune, desc: it is in a higher layer },
          ]
        below-the-tools:
          files: ["**/internal/**", "!**/internal/{cli,tune,check,diff,perf,report}/**", "!$test"]
          deny: [
            *cli, *tune,
            { pkg: neso/internal/check, desc: it is in a higher layer },
            { pkg: neso/internal/diff, desc: it is in a higher layer },
            { pkg: neso/internal/perf, desc: it is in a higher layer },
            { pkg: neso/internal/report, desc: it is in a higher layer },
          ]
        below-the-wiring:
          files: ["**/internal/**", "!**/internal/{cli,tune,server,hub}/**", "!$test"]
          deny: [{ pkg: neso/internal/backend/builtin, desc: only the wiring knows which backends there are }]
        api:
          files: ["**/internal/api/**", "!$test"]
          deny: [
            *cli,
            &server { pkg: neso/internal/server, desc: it is in a higher layer },
          ]
        engine:
          files: ["**/internal/engine/**", "**/internal/shm/**", "!$test"]
          deny: [
            *cli, *server,
            &api { pkg: neso/internal/api, desc: it is in a higher layer },
          ]
        lifecycle:
          files: ["**/internal/lifecycle/**", "!$test"]
          deny: [
            *cli, *server, *api,
            &engine { pkg: neso/internal/engine, desc: it is in a higher layer },
          ]
        sched:
          files: ["**/internal/sched/**", "**/internal/signature/**", "**/internal/cache/**", "!$test"]
          deny: [
            *cli, *server, *api, *engine,
            &lifecycle { pkg: neso/internal/lifecycle, desc: it is in a higher layer },
          ]
        backends:
          files: ["**/internal/backend/*/**", "**/internal/llm/*/**", "!$test"]
          deny: [
            *cli, *server, *api, *engine, *lifecycle,
            &sched { pkg: neso/internal/sched, desc: it is in a higher layer },
            &signature { pkg: neso/internal/signature, desc: it is in a higher layer },
            { pkg: neso/internal/cache, desc: it is in a higher layer },
          ]
        worker:
          files: ["**/internal/worker/**", "!$test"]
          deny: [
            *cli, *server, *api, *engine, *lifecycle, *sched, *signature,
            &backends { pkg: neso/internal/backend/, desc: it is in a higher layer },
          ]
        backend:
          files: ["**/internal/backend/*.go", "!$test"]
          deny: [
            *cli, *server, *api, *engine, *lifecycle, *sched, *signature, *backends,
            &worker { pkg: neso/internal/worker, desc: it is in a higher layer },
          ]
        config:
          files: ["**/internal/repository/**", "**/internal/mirror/**", "**/internal/bucket/**", "**/internal/config/**", "!$test"]
          deny: [
            *cli, *server, *api, *engine, *lifecycle, *sched, *signature, *worker,
            &backend { pkg: neso/internal/backend, desc: it is in a higher layer },
          ]
        runtimes:
          files: ["**/internal/runtimes/**", "**/internal/snapshot/**", "**/internal/gpu/**", "!$test"]
          deny: [
            *cli, *server, *api, *engine, *lifecycle, *sched, *signature, *worker, *backend,
            &repository { pkg: neso/internal/repository, desc: it is in a higher layer },
            &config { pkg: neso/internal/config, desc: it is in a higher layer },
          ]
        native:
          files: ["**/internal/native/**", "!$test"]
          deny: [
            *cli, *server, *api, *engine, *lifecycle, *sched, *signature, *worker, *backend, *repository, *config,
            &runtimes { pkg: neso/internal/runtimes, desc: it is in a higher layer },
            &snapshot { pkg: neso/internal/snapshot, desc: it is in a higher layer },
          ]
        observe:
          files: ["**/internal/observe/**", "**/internal/access/**", "**/internal/cpu/**", "**/internal/memory/**", "**/internal/overload/**", "**/internal/trace/**", "**/internal/wake/**", "!$test"]
          deny: [
            *cli, *server, *api, *engine, *lifecycle, *sched, *signature, *worker, *backend, *repository, *config,
            *runtimes, *snapshot,
            &native { pkg: neso/internal/native, desc: it is in a higher layer },
          ]
        infer:
          files: ["**/internal/infer/**", "**/internal/tensor/**", "**/internal/llm/*.go", "**/internal/spelling/**", "**/internal/lazy/**", "!$test"]
          deny: [
            *cli, *server, *api, *engine, *lifecycle, *sched, *signature, *worker, *backend, *repository, *config,
            *runtimes, *snapshot, *native,
            &observe { pkg: neso/internal/observe, desc: it is in a higher layer },
            &cpu { pkg: neso/internal/cpu, desc: it is in a higher layer },
            &memory { pkg: neso/internal/memory, desc: it is in a higher layer },
          ]
        pb:
          files: ["**/internal/pb/**", "!$test"]
          deny: [
            *cli, *server, *api, *engine, *lifecycle, *sched, *signature, *worker, *backend, *repository, *config,
            *runtimes, *snapshot, *native, *observe, *cpu, *memory,
            &infer { pkg: neso/internal/infer, desc: it is in a higher layer },
            &tensor { pkg: neso/internal/tensor, desc: it is in a higher layer },
          ]
