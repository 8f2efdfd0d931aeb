use super::{Body, Codec, Serialize};
use crate::BoxError;

/// As deep as JSON may be. The crate's own limit would overflow a task's stack.
const MAX_DEPTH: usize = 128;

/// Structs are maps with their fields' names, so that fields can come and go as they can in JSON.
pub struct MessagePack;

impl Codec for MessagePack {
    fn encode(&self, body: &dyn Serialize) -> Result<Vec<u8>, BoxError> {
        Ok(rmp_serde::to_vec_named(body)?)
    }

    fn decode(&self, mut bytes: &[u8], body: Body<'_>) -> Result<(), BoxError> {
        let mut deserializer = rmp_serde::Deserializer::new(&mut bytes);
        deserializer.set_max_depth(MAX_DEPTH);
        body.read(&mut deserializer)?;
        if bytes.is_empty() { Ok(()) } else { Err("there are bytes after its end".into()) }
    }
}
