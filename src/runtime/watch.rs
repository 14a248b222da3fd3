//! Lets Weir see a relayed body pass, and learn when it has ended or its client has left.

use futures_util::future::{Either, FutureExt, select};
use futures_util::{StreamExt, stream};
use js_sys::{Function, Promise, Uint8Array};
use wasm_bindgen::prelude::*;
use web_sys::{ReadableStream, WritableStream};
use weir_platform::host::Task;
use weir_platform::http::{BodyError, Chunks, Watch};

use super::js::{JsResponse, Message, Resolvers};
use super::{body, executor};

#[wasm_bindgen]
extern "C" {
    /// Workers' own pipe, which moves bytes without running any JavaScript.
    type IdentityTransformStream;
    #[wasm_bindgen(constructor, catch)]
    fn new() -> Result<IdentityTransformStream, JsValue>;

    /// The same, for a response that keeps its `Content-Length`.
    type FixedLengthStream;
    #[wasm_bindgen(constructor, catch)]
    fn new(length: f64) -> Result<FixedLengthStream, JsValue>;

    type Source;
    #[wasm_bindgen(method, catch, js_name = pipeTo)]
    fn pipe_to(this: &Source, sink: &WritableStream) -> Result<Promise, JsValue>;

    type Client;
    #[wasm_bindgen(method, getter)]
    fn signal(this: &Client) -> Option<Signal>;

    type Signal;
    #[wasm_bindgen(method, getter)]
    fn aborted(this: &Signal) -> bool;
    #[wasm_bindgen(method, js_name = addEventListener)]
    fn listen(this: &Signal, event: &str, listener: &Function);
}

/// Never ends under a compatibility date before 2026-11-17, where requests have no working signal.
pub fn departure(request: &Message) -> Task {
    let promised = Resolvers::new();
    match request.unchecked_ref::<Client>().signal() {
        Some(signal) if signal.aborted() => promised.resolve(&JsValue::UNDEFINED),
        Some(signal) => signal.listen("abort", &promised.resolver()),
        None => {}
    }
    executor::settled(promised.promise()).map(drop).boxed_local()
}

/// The response to send in place of this one, and the stream that feeds it.
pub fn watch(
    response: &Message,
    body: ReadableStream,
    how: Watch,
) -> Result<(Message, Chunks), JsValue> {
    let headers = response.headers();
    // The runtime decompresses what it reads, so a compressed body's length would be wrong.
    let length =
        headers.one("content-length").filter(|_| headers.one("content-encoding").is_none());
    let pipe: web_sys::TransformStream = match length.and_then(|length| length.parse().ok()) {
        Some(length) => FixedLengthStream::new(length)?.unchecked_into(),
        None => IdentityTransformStream::new()?.unchecked_into(),
    };
    let piped = JsResponse::new(&pipe.readable(), response)?.unchecked_into();
    let chunks = match how {
        Watch::End => {
            let ended =
                executor::settled(body.unchecked_ref::<Source>().pipe_to(&pipe.writable())?);
            ended
                .into_stream()
                .filter_map(async |ended| ended.err().map(|_| Err(BodyError::Broken)))
                .boxed_local()
        }
        Watch::Chunks { departure } => {
            let writer = Writer { sink: pipe.writable().get_writer()?, departure: Some(departure) };
            copy(body::chunks(Ok(response.clone())), writer)
        }
    };
    Ok((piped, chunks))
}

struct Writer {
    sink: web_sys::WritableStreamDefaultWriter,
    /// `None` once the client has left.
    departure: Option<Task>,
}

/// Reads no faster than the client does, so nothing piles up.
fn copy(chunks: Chunks, writer: Writer) -> Chunks {
    let next = async |(mut chunks, mut writer): (Chunks, Writer)| {
        let chunk = chunks.next().await;
        match &chunk {
            Some(Ok(bytes)) => writer.write(bytes).await,
            // The client must see that the body broke off.
            Some(Err(_)) => drop(executor::settled(writer.sink.abort())),
            None => drop(executor::settled(writer.sink.close())),
        }
        Some((chunk?, (chunks, writer)))
    };
    stream::unfold((chunks, writer), next).boxed_local()
}

impl Writer {
    async fn write(&mut self, bytes: &[u8]) {
        let Some(departure) = self.departure.take() else { return };
        let written = executor::settled(self.sink.write_with_chunk(&Uint8Array::from(bytes)));
        if let Either::Left((Ok(_), departure)) = select(written, departure).await {
            self.departure = Some(departure);
        }
    }
}
