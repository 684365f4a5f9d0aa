name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        node: [20, 24]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The install from a git URL clones this checkout.
      - uses: actions/setup-node@v4
        with:
          node-version: ${{ matrix.node }}
          cache: npm
      - name: Let bubblewrap make user namespaces, which Ubuntu's AppArmor forbids
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  # This job has never been run: see docs/status.md.
  macos:
    runs-on: macos-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 20
          cache: npm
      - run: npm start -- doctor
      - run: npm start -- demo
      - name: The Seatbelt sandbox, bash 3.2, and a whole turn with a scripted model
        run: npm test -- test/sandbox/{tiers,walls,here-documents,turn}.test.ts
        env:
          PERDURE_NO_SKIP: "1"
      - name: The store, on APFS
        run: npm test -- test/store/sqlite.test.ts
