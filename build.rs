//! Bundles the dashboard into one compressed page, and writes the policy that allows only that page's
//! own style and script.

use std::error::Error;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

const PAGE: &str = "src/dashboard/page";

fn bundle(entry: &str) -> Result<String, Box<dyn Error>> {
    // Only the Worker serves the page to a browser, so a native build needs no Node.js.
    if env::var("CARGO_CFG_TARGET_ARCH")? != "wasm32" {
        return Ok(String::new());
    }
    let output = Command::new("node_modules/.bin/esbuild")
        .args([&format!("{PAGE}/{entry}"), "--bundle", "--minify", "--format=esm"])
        .arg("--main-fields=module,main")
        .output()
        .map_err(|error| format!("esbuild did not start ({error}); run `npm ci` first"))?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={PAGE}");
    println!("cargo::rerun-if-changed=package-lock.json");
    let html = fs::read_to_string(format!("{PAGE}/index.html"))?;
    let (style, script) = (bundle("style/index.css")?, bundle("main.ts")?);
    let page = format!("{html}<style>{style}</style><script type=module>{script}</script>");

    // Hashes, because 'self' would also trust every file of the site behind the gateway.
    let [style, script] = [style, script].map(|text| BASE64_STANDARD.encode(Sha256::digest(text)));
    let policy = format!(
        "default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; \
         connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; \
         frame-ancestors 'none'; require-trusted-types-for 'script'"
    );
    println!("cargo::rustc-env=WEIR_DASHBOARD_POLICY={policy}");

    let compressed = miniz_oxide::deflate::compress_to_vec(page.as_bytes(), 10);
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("dashboard.deflate"), compressed)?)
}
