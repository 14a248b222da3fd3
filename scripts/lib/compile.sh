#!/usr/bin/env bash
# Compiles the Rust into build/weir.js and build/weir_bg.wasm, unless those are current.
# Needs cargo (with the wasm32 target), wasm-bindgen and wasm-opt on PATH.
# WEIR_QUICK=1 trades the Worker's speed and size for a shorter wait.
set -euo pipefail
cd "$(dirname "$0")/../.."

profile=release
[[ -z ${WEIR_QUICK:-} ]] || profile=quick
stamp=build/$profile.stamp
sources=(Cargo.toml Cargo.lock build.rs package-lock.json src crates lua docs/openapi.json scripts/lib/compile.sh)
if [[ -f $stamp && -z $(find "${sources[@]}" -newer "$stamp" -print -quit) ]]; then
  exit 0
fi

rm -rf build
mkdir build
# Dated before the compiler reads anything, so that an edit made meanwhile is not missed.
touch build/started
# Panic messages would otherwise carry the builder's folders.
export CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_RUSTFLAGS="--remap-path-prefix=${CARGO_HOME:-$HOME/.cargo}/registry/src=crates"
cargo rustc --locked --lib --crate-type cdylib --target wasm32-unknown-unknown --profile "$profile"
wasm-bindgen --target web --omit-default-module-path --out-dir build \
  "${CARGO_TARGET_DIR:-target}/wasm32-unknown-unknown/$profile/weir.wasm"
if [[ $profile == release ]]; then
  wasm-opt -Oz --strip-debug --strip-producers build/weir_bg.wasm -o build/weir_bg.wasm
fi
mv build/started "$stamp"
