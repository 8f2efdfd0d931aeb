//! Writes and reads the file of orders.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};

use postrider::{BoxError, Bus};
use postrider_examples::OrderPlaced;

const BATCH: usize = 1000;

/// Prints orders. One line in 997 is malformed, and one order in 503 cannot be billed.
pub fn generate(count: u64) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    for id in 1..=count {
        let region = ["eu", "us", "apac"][id as usize % 3].into();
        let cents = if id.is_multiple_of(503) { 0 } else { 100 + id as i64 % 9000 };
        let line =
            serde_json::to_string(&OrderPlaced { id, region, cents, tenant: "acme".into() })?;
        writeln!(out, "{}", if id.is_multiple_of(997) { &line[..20] } else { &line })?;
    }
    out.flush()
}

/// Publishes each good line, and reports each bad one with its number.
pub async fn publish(bus: &Bus, file: File) -> Result<(), BoxError> {
    let mut lines = (1_u64..).zip(BufReader::new(file).split(b'\n')).peekable();
    let (mut published, mut bad) = (0, 0);
    while lines.peek().is_some() {
        let (mut numbers, mut orders) = (Vec::new(), Vec::new());
        for (number, line) in lines.by_ref().take(BATCH) {
            let line = line?;
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            match serde_json::from_slice::<OrderPlaced>(line) {
                Ok(order) => {
                    numbers.push(number);
                    orders.push(order);
                }
                Err(_) if line.is_empty() => {}
                Err(error) => {
                    eprintln!(
                        "line {number}: {}",
                        error.to_string().replace(" at line 1 ", " at ")
                    );
                    bad += 1;
                }
            }
        }
        published += orders.len();
        let Err(error) = bus.publish_all(&orders).await else { continue };
        for (index, cause) in error.failures() {
            let doubt =
                if cause.is_outcome_unknown() { " (it may have been published)" } else { "" };
            eprintln!("line {}: {cause}{doubt}", numbers[*index]);
            (published, bad) = (published - 1, bad + 1);
        }
        if error
            .failures()
            .iter()
            .any(|(_, cause)| cause.kind() == postrider::ErrorKind::Unavailable)
        {
            let last = numbers.last().unwrap_or(&0);
            return Err(
                format!("published {published} orders, and stopped after line {last}").into()
            );
        }
    }
    println!("published {published} orders");
    if bad == 0 { Ok(()) } else { Err(format!("{bad} lines were not published").into()) }
}
