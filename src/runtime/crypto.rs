//! Signatures, by Web Crypto. It is native code, so it adds nothing to the bundle or to start-up.

use js_sys::{JSON, Promise, Uint8Array};
use serde_json::json;
use wasm_bindgen::prelude::*;
use weir_platform::host::{PublicKey, Task};

use super::executor::settled;

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(catch, js_namespace = ["crypto", "subtle"], js_name = importKey)]
    fn import_key(
        format: &str,
        key: &JsValue,
        algorithm: &JsValue,
        is_extractable: bool,
        uses: Vec<String>,
    ) -> Result<Promise, JsValue>;

    #[wasm_bindgen(catch, js_namespace = ["crypto", "subtle"], js_name = verify)]
    fn verify_with(
        algorithm: &JsValue,
        key: &JsValue,
        signature: &Uint8Array,
        message: &Uint8Array,
    ) -> Result<Promise, JsValue>;
}

pub fn verify(key: &PublicKey, message: &[u8], signature: &[u8]) -> Task<bool> {
    let (jwk, algorithm) = match key {
        PublicKey::Rs256 { n, e } => (
            json!({ "kty": "RSA", "n": n, "e": e }),
            r#"{ "name": "RSASSA-PKCS1-v1_5", "hash": "SHA-256" }"#,
        ),
        PublicKey::Es256 { x, y } => (
            json!({ "kty": "EC", "crv": "P-256", "x": x, "y": y }),
            r#"{ "name": "ECDSA", "namedCurve": "P-256", "hash": "SHA-256" }"#,
        ),
    };
    let (message, signature) = (Uint8Array::from(message), Uint8Array::from(signature));
    let verified = async move {
        let (jwk, algorithm) = (JSON::parse(&jwk.to_string())?, JSON::parse(algorithm)?);
        let key =
            settled(import_key("jwk", &jwk, &algorithm, false, vec!["verify".into()])?).await?;
        settled(verify_with(&algorithm, &key, &signature, &message)?).await
    };
    Box::pin(async { verified.await.is_ok_and(|outcome| outcome.is_truthy()) })
}
