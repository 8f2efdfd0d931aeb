use std::io::Read;

use flate2::Compression;
use flate2::bufread::{GzEncoder, MultiGzDecoder};

use super::Encoding;
use crate::BoxError;

pub struct Gzip;

impl Encoding for Gzip {
    fn encode(&self, bytes: &[u8]) -> Result<Vec<u8>, BoxError> {
        read_all(GzEncoder::new(bytes, Compression::fast()))
    }

    fn decode(&self, bytes: &[u8], limit: usize) -> Result<Vec<u8>, BoxError> {
        read_all(MultiGzDecoder::new(bytes).take((limit as u64).saturating_add(1)))
    }
}

fn read_all(mut source: impl Read) -> Result<Vec<u8>, BoxError> {
    let mut bytes = Vec::new();
    source.read_to_end(&mut bytes)?;
    Ok(bytes)
}
