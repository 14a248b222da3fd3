#!/usr/bin/env bash
# Builds what the npm package ships. npm runs it to pack, and to install from a git URL.
set -euo pipefail
# shellcheck source=scripts/lib/toolchain.sh
source "$(dirname "$0")/toolchain.sh"

# npm also runs it after installing the checkout's own dependencies, which needs no build.
[[ ${npm_command:-} =~ ^(install|ci)$ && ${INIT_CWD:-} -ef $root ]] && exit
cd "$root"

need_wasm
# Node does not run TypeScript from inside node_modules.
rm -rf build/cli
esbuild weir=npm/cli/main.ts testing=npm/testing.ts --bundle --platform=node --format=esm --packages=external \
  --log-level=warning --splitting --outdir=build/cli

# The client and its adapters ship as they are written, in JavaScript, so only their types are built.
rm -rf build/types
node scripts/lib/client-types.ts
tsc --project npm
