//! Reads bodies into Wasm.

use futures_util::{StreamExt, stream};
use js_sys::Uint8Array;
use wasm_bindgen::prelude::*;
use web_sys::{ReadableStreamDefaultReader, ReadableStreamReadResult};

use super::executor;
use super::js::Message;
use weir_platform::http::{BodyError, Chunks};

#[wasm_bindgen]
extern "C" {
    type TransformStream;
    #[wasm_bindgen(constructor, catch)]
    fn new() -> Result<TransformStream, JsValue>;

    type Readable;
    #[wasm_bindgen(method, catch, js_name = pipeThrough)]
    fn pipe_through(this: &Readable, pipe: &TransformStream) -> Result<JsValue, JsValue>;
}

/// The same bytes, passed on chunk by chunk.
pub fn piped(body: &JsValue) -> Result<JsValue, JsValue> {
    body.unchecked_ref::<Readable>().pipe_through(&TransformStream::new()?)
}

pub async fn read_whole(message: &Message) -> Result<Vec<u8>, JsValue> {
    Ok(Uint8Array::new(&executor::settled(message.array_buffer()?).await?).to_vec())
}

/// The body of a message, if the message could be had.
pub fn chunks(message: Result<Message, JsValue>) -> Chunks {
    let open = |body| ReadableStreamDefaultReader::new(&body).map(Reader);
    let reader = message.and_then(|message| message.body().map(open).transpose());
    let next = async |reader: Result<Option<Reader>, JsValue>| {
        let Some(reader) = reader? else { return Ok(None) };
        let step: ReadableStreamReadResult =
            executor::settled(reader.0.read()).await?.unchecked_into();
        let is_done = step.get_done() == Some(true);
        Ok((!is_done).then(|| (Uint8Array::new(&step.get_value()).to_vec(), Ok(Some(reader)))))
    };
    stream::try_unfold(reader, next)
        .map(|chunk| chunk.map_err(|_: JsValue| BodyError::Broken))
        .boxed_local()
}

/// An abandoned copy of a response would go on buffering all that the original streams.
struct Reader(ReadableStreamDefaultReader);

impl Drop for Reader {
    fn drop(&mut self) {
        if executor::owns_io() {
            // This handles the rejection that a broken stream gives.
            drop(executor::settled(self.0.cancel()));
        }
    }
}
