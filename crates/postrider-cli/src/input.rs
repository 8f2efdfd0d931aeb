//! Reads a file or standard input as people save it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::{ProgressBar, ProgressStyle};

/// Text as UTF-8, with no byte order mark.
pub struct Input {
    reader: BufReader<Box<dyn Read + Send>>,
    /// It is drawn only on a terminal.
    pub progress: ProgressBar,
    /// The number of the line that was read last.
    pub number: u64,
}

impl Input {
    /// No path, or `-`, is standard input.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let (source, progress): (Box<dyn Read + Send>, _) = match path.filter(|path| *path != "-") {
            Some(path) => {
                let file = File::open(path).with_context(|| format!("cannot read {path:?}"))?;
                let about = file.metadata()?;
                ensure!(!about.is_dir(), "{path:?} is a folder");
                let style =
                    ProgressStyle::with_template("{wide_bar} {percent}% {msg} ({eta} left)")?;
                (Box::new(file), ProgressBar::new(about.len()).with_style(style))
            }
            None => (Box::new(io::stdin()), ProgressBar::new_spinner()),
        };
        let text = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(progress.wrap_read(source));
        Ok(Self { reader: BufReader::with_capacity(1 << 20, Box::new(text)), progress, number: 0 })
    }

    /// The next line without its end, or the error that it is longer than `limit`.
    pub fn line(&mut self, limit: usize) -> io::Result<Option<Result<Vec<u8>, String>>> {
        let mut line = Vec::new();
        if (&mut self.reader).take(limit as u64 + 2).read_until(b'\n', &mut line)? == 0 {
            return Ok(None);
        }
        self.number += 1;
        if line.pop_if(|last| *last == b'\n').is_none() && line.len() > limit {
            self.reader.skip_until(b'\n')?;
        }
        line.pop_if(|last| *last == b'\r');
        Ok(Some(if line.len() > limit {
            Err(format!("it is longer than the limit of {limit} bytes"))
        } else {
            Ok(line)
        }))
    }

    /// Whether reading on may have to wait.
    pub fn is_drained(&self) -> bool {
        !self.reader.buffer().contains(&b'\n')
    }

    /// A text past the limit of a body is cut just there, to be refused later.
    pub fn whole(self) -> io::Result<String> {
        io::read_to_string(self.reader.take(postrider::limits::BODY_BYTES as u64 + 1))
    }
}
