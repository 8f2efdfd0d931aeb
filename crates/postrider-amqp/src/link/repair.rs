//! Makes incoming frames readable for lapin.
//!
//! RabbitMQ passes on any bytes in a routing key, a property or a header's name. lapin drops the
//! connection if they are not UTF-8, or if tables nest too deeply, and the same message would then
//! do so again for ever. So such bytes become `%FF` escapes here, and such tables become null.
//! A NUL is escaped too, since lapin could not publish it again in a retry.

use std::io::{self, Write};
use std::sync::{Arc, OnceLock};

use bytes::{Buf, Bytes, BytesMut};
use postrider_core::limits::HEADER_DEPTH;
use tokio_util::codec::Decoder;

use super::Version;

const METHOD: u8 = 1;
const CONTENT_HEADER: u8 = 2;
const HEARTBEAT: u8 = 8;
const FRAME_END: u8 = 0xce;
const MAX_FRAME: usize = 64 << 20;

pub struct Repairer {
    pub version: Arc<OnceLock<Version>>,
}

impl Decoder for Repairer {
    type Item = Bytes;
    type Error = io::Error;

    /// Returns all the frames that have arrived whole.
    fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<Bytes>> {
        let mut output = Vec::new();
        while let Some(&[kind, high, low, size @ ..]) = input.first_chunk::<7>() {
            let size = u32::from_be_bytes(size) as usize;
            if kind > HEARTBEAT || size > MAX_FRAME {
                return Err(io::Error::new(io::ErrorKind::InvalidData, "the answer is not AMQP"));
            }
            let Some(payload) = input.get(7..7 + size).filter(|_| input.len() > 7 + size) else {
                break;
            };
            output.reserve(input.len());
            output.extend([kind, high, low]);
            let start = output.len();
            let mut copy = Copy { rest: payload, output: &mut output };
            if copy.sized(|copy| self.payload(kind, copy)).is_none() {
                // What cannot be followed is left for lapin to judge.
                output.truncate(start);
                output.extend_from_slice(&input[3..7 + size]);
            }
            output.push(FRAME_END);
            input.advance(size + 8);
        }
        Ok((!output.is_empty()).then(|| output.into()))
    }
}

impl Repairer {
    fn payload(&self, kind: u8, copy: &mut Copy) -> Option<()> {
        match (kind, copy.rest) {
            (CONTENT_HEADER, _) => copy.properties()?,
            // basic.deliver: consumer, tag and flag, exchange, routing key
            (METHOD, [0, 60, 0, 60, ..]) => {
                copy.plain(4)?;
                copy.short_string()?;
                copy.route()?;
            }
            // basic.get-ok
            (METHOD, [0, 60, 0, 71, ..]) => {
                copy.plain(4)?;
                copy.route()?;
            }
            // connection.start
            (METHOD, [0, 10, 0, 10, ..]) => drop(self.version.set(version_in(copy.rest)?)),
            _ => {}
        }
        copy.plain(copy.rest.len()).map(drop)
    }
}

fn version_in(start: &[u8]) -> Option<Version> {
    const KEY: &[u8] = b"\x07versionS";
    let at = start.windows(KEY.len()).position(|window| window == KEY)?;
    let mut numbers = start.get(at + KEY.len() + 4..)?.split(|byte| !byte.is_ascii_digit());
    let mut next = || str::from_utf8(numbers.next()?).ok()?.parse().ok();
    Some((next()?, next()?))
}

/// Copies a frame's payload piece by piece. `None` means that it is not as expected.
struct Copy<'a, 'b> {
    rest: &'a [u8],
    output: &'b mut Vec<u8>,
}

impl<'a> Copy<'a, '_> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..count)
    }

    fn take_sized(&mut self) -> Option<&'a [u8]> {
        let size = u32::from_be_bytes(self.take(4)?.try_into().ok()?);
        self.take(size as usize)
    }

    fn plain(&mut self, count: usize) -> Option<&'a [u8]> {
        self.take(count).inspect(|bytes| self.output.extend_from_slice(bytes))
    }

    /// Puts the size of what `write` writes in front of it.
    fn sized(&mut self, write: impl FnOnce(&mut Self) -> Option<()>) -> Option<()> {
        let start = self.output.len();
        self.output.extend([0; 4]);
        write(self)?;
        let size = u32::try_from(self.output.len() - start - 4).ok()?;
        self.output[start..start + 4].copy_from_slice(&size.to_be_bytes());
        Some(())
    }

    fn short_string(&mut self) -> Option<()> {
        let size = usize::from(*self.rest.first()?);
        if str::from_utf8(self.rest.get(1..=size)?).is_ok_and(|text| !text.contains('\0')) {
            return self.plain(1 + size).map(drop);
        }
        let mut escaped = Vec::new();
        for chunk in self.take(1 + size)?[1..].utf8_chunks() {
            escaped.extend_from_slice(chunk.valid().replace('\0', "%00").as_bytes());
            chunk.invalid().iter().try_for_each(|byte| write!(escaped, "%{byte:02X}")).ok()?;
        }
        let size = str::from_utf8(&escaped).ok()?.floor_char_boundary(255);
        self.output.push(size as u8);
        self.output.extend_from_slice(&escaped[..size]);
        Some(())
    }

    fn route(&mut self) -> Option<()> {
        self.plain(9)?;
        self.short_string()?;
        self.short_string()
    }

    fn properties(&mut self) -> Option<()> {
        self.plain(12)?;
        let flags = u16::from_be_bytes(self.plain(2)?.try_into().ok()?);
        for property in (0..14).filter(|property| flags & (0x8000 >> property) != 0) {
            match property {
                2 => self.collection(true, 0)?,
                // The delivery mode and the priority, then the timestamp.
                3 | 4 => drop(self.plain(1)?),
                9 => drop(self.plain(8)?),
                _ => self.short_string()?,
            }
        }
        Some(())
    }

    fn collection(&mut self, has_names: bool, depth: usize) -> Option<()> {
        let rest = self.take_sized()?;
        Copy { rest, output: self.output }.sized(|inner| {
            while !inner.rest.is_empty() {
                if has_names {
                    inner.short_string()?;
                }
                inner.value(depth)?;
            }
            Some(())
        })
    }

    fn value(&mut self, depth: usize) -> Option<()> {
        if depth >= HEADER_DEPTH && matches!(self.rest, [b'A' | b'F', ..]) {
            self.take(1)?;
            self.output.push(b'V');
            return self.take_sized().map(drop);
        }
        let size = match self.plain(1)? {
            b"A" => return self.collection(false, depth + 1),
            b"F" => return self.collection(true, depth + 1),
            b"S" | b"x" => u32::from_be_bytes(self.plain(4)?.try_into().ok()?) as usize,
            b"V" => 0,
            b"t" | b"b" | b"B" => 1,
            b"s" | b"U" | b"u" => 2,
            b"I" | b"i" | b"f" => 4,
            b"D" => 5,
            b"L" | b"l" | b"d" | b"T" => 8,
            _ => return None,
        };
        self.plain(size).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
        [&[kind, 0, 1][..], &(payload.len() as u32).to_be_bytes(), payload, &[FRAME_END]].concat()
    }

    fn header(table: &[u8], correlation_id: &[u8]) -> Vec<u8> {
        let (size, length) = ((table.len() as u32).to_be_bytes(), [correlation_id.len() as u8]);
        frame(
            CONTENT_HEADER,
            &[&[0; 12][..], &[0x24, 0], &size, table, &length, correlation_id].concat(),
        )
    }

    /// Feeds the bytes one at a time, as a slow network might.
    fn repaired(input: &[u8]) -> (Vec<u8>, Option<Version>) {
        let mut repairer = Repairer { version: Arc::default() };
        let (mut buffer, mut output) = (BytesMut::new(), Vec::new());
        for byte in input {
            buffer.extend([byte]);
            output.extend(repairer.decode(&mut buffer).unwrap().unwrap_or_default());
        }
        (output, repairer.version.get().copied())
    }

    #[test]
    fn sound_and_unknown_frames_pass_unchanged() {
        let start = frame(METHOD, b"\0\x0a\0\x0a..\x07versionS\0\0\0\x063.10.8");
        let frames = [
            start,
            header(b"\x01kS\0\0\0\x01\xff", b"id"),
            header(b"\x01k?", b"\xff"),
            frame(3, b""),
        ];
        assert_eq!(repaired(&frames.concat()), (frames.concat(), Some((3, 10))));
    }

    #[test]
    fn bytes_that_are_not_utf8_are_escaped() {
        assert_eq!(
            repaired(&header(b"\x02k\xfft\x01", b"\xc3(")).0,
            header(b"\x04k%FFt\x01", b"%C3(")
        );
        assert_eq!(repaired(&header(b"", b"a\0")).0, header(b"", b"a%00"));
        assert_eq!(repaired(&header(b"", &[0xff; 255])).0, header(b"", &b"%FF".repeat(85)));
    }
}
