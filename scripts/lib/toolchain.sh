# shellcheck shell=bash
# Sourced by every script. `need TOOL...` uses what is on PATH when it suffices, else installs a
# pinned version from conda-forge into .tools, else says what to install.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
export PATH="$root/.tools/cargo/bin:$root/.tools/conda/bin:$root/node_modules/.bin:$PATH"
PATH+=":$root/.tools/php/bin:$root/.tools/valkey-server/bin"
# Local runs stay local.
export CLOUDFLARE_CF_FETCH_ENABLED=false WRANGLER_SEND_METRICS=false WRANGLER_HIDE_BANNER=true

say() { echo "==> $*" >&2; }

at_least() { printf '%s\n' "$2" "$1" | sort -V -C; }

suffices() {
  case $1 in
    node) at_least "$(node -p process.versions.node)" 22.19 ;;
    # The editor is wanted for the Lua engine that it embeds.
    micro) grep -q 'yuin/gopher-lua.v1\.1\.1' "$(command -v micro)" ;;
    redis) command -v "${WEIR_REDIS_SERVER:-redis-server}" ;;
    rust)
      at_least "$(rustc --version | cut -d' ' -f2)" "$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$root/Cargo.toml")" &&
        test -d "$(rustc --print target-libdir --target wasm32-unknown-unknown)"
      ;;
    *) command -v "$1" ;;
  esac >/dev/null 2>&1
}

conda_packages() {
  case $1 in
    micro) echo micro=2.0.15 ;;
    node) echo nodejs=24 ;;
    redis) echo redis-server=8.8.0 ;;
    rust) echo rust=1.96.0 rust-std-wasm32-unknown-unknown=1.96.0 ;;
    selene) echo selene=0.29.0 ;;
    shellcheck) echo shellcheck=0.11.0 ;;
    stylua) echo stylua=2.5.2 ;;
    php) echo php=8.5 ;;
    wrk) echo wrk=4.2.0 ;;
    *) echo "$1" ;;
  esac
}

explain_missing() {
  case $1 in
    node) echo "Node.js 22.19 or later (https://nodejs.org)" ;;
    redis) echo "${WEIR_REDIS_SERVER:-redis-server} 7 or later (apt install redis-server, or brew install redis)" ;;
    micro) echo "micro 2.0.15 (https://micro-editor.github.io), which embeds gopher-lua" ;;
    rust) echo "current stable Rust (https://rustup.rs), then: rustup target add wasm32-unknown-unknown" ;;
    *) conda_packages "$1" ;;
  esac
}

# The first argument names the folder in .tools.
install_from_conda() {
  local prefix="$root/.tools/$1" conda action=(create) packages=() tool
  shift
  conda=$(command -v micromamba || command -v mamba || command -v conda) || return 0
  for tool; do read -ra packages <<<"${packages[*]:-} $(conda_packages "$tool")"; done
  # Left to itself, the solver would change a pinned tool to make room for a new one.
  [ -d "$prefix/conda-meta" ] && action=(install --freeze-installed)
  say "Installing ${packages[*]} into $prefix (once)"
  "$conda" "${action[@]}" --yes --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}" >&2 || true
  hash -r
}

need() {
  local together=() tool status=0
  for tool; do
    suffices "$tool" && continue
    case $tool in
      # These would disturb the pinned tools, so each has an environment to itself.
      php | valkey-server) install_from_conda "$tool" "$tool" ;;
      *) together+=("$tool") ;;
    esac
  done
  [ ${#together[@]} -eq 0 ] || install_from_conda conda "${together[@]}"
  for tool; do
    suffices "$tool" || { echo "Please install $(explain_missing "$tool")" >&2 && status=1; }
  done
  [ $status -eq 0 ] || { echo "With micromamba on PATH, this script installs them by itself." >&2 && exit 1; }
}

# conda-forge has no browser, so only root on a machine with apt gets one installed.
need_chromium() {
  suffices chromium && return
  if [ "$(id -u)" -ne 0 ] || ! suffices apt-get; then
    echo "Please install Chromium, as chromium on PATH (apt install chromium), for the dashboard's tests" >&2
    exit 1
  fi
  say "Installing Chromium (once)"
  apt-get update -qq >&2
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium >/dev/null
}

# conda-forge lacks it, so it comes from PyPI, into a Python environment of its own.
need_openapi_python_client() {
  local folder="$root/.tools/openapi-python-client"
  [ -x "$folder/bin/openapi-python-client" ] && return
  say "Installing openapi-python-client into $folder (once)"
  if ! { python3 -m venv "$folder" && "$folder/bin/pip" install --quiet openapi-python-client==0.29.1; } >&2; then
    echo "Please install Python 3.11 or later, with its venv module, for the test of a generated client" >&2
    exit 1
  fi
}

need_node_modules() {
  need node
  local stamp="$root/node_modules/.weir-lock" lock
  lock=$(cksum <"$root/package-lock.json")
  [ "$(cat "$stamp" 2>/dev/null)" = "$lock" ] && return
  say "Installing npm packages (once)"
  (cd "$root" && npm ci --ignore-scripts --include=dev --no-audit --no-fund >&2)
  echo "$lock" >"$stamp"
}

# The command-line tool must be the same version as the crate.
need_wasm_bindgen() {
  local version
  version=$(sed -n '/^name = "wasm-bindgen"$/{n;s/version = "\(.*\)"/\1/p;}' "$root/Cargo.lock")
  [ "$(wasm-bindgen --version 2>/dev/null)" = "wasm-bindgen $version" ] && return
  say "Building wasm-bindgen $version into .tools/cargo (once, a minute or two)"
  cargo install --debug --locked --root "$root/.tools/cargo" --version "$version" --bin wasm-bindgen wasm-bindgen-cli >&2
}

# Leaves a current build/weir_bg.wasm.
need_wasm() {
  need_node_modules
  # A current build needs no Rust, so a change of config installs none.
  if ! suffices rust && (cd "$root" && scripts/lib/compile.sh) >/dev/null 2>&1; then return; fi
  need rust
  need_wasm_bindgen
  (cd "$root" && scripts/lib/compile.sh >&2)
}
