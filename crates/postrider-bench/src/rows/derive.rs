//! What `#[derive(Message)]` costs beside serde's derives, at run time and at build time.

use std::fs;
use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use postrider::{Envelope, Message};
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use crate::clock::Timed;
use crate::figure::{Baseline, Figure};
use crate::order::Order;
use crate::trial::Trial;

/// [`Order`]'s fields, with serde's derives alone.
#[derive(Serialize, Deserialize)]
struct PlainOrder {
    id: u64,
    customer: String,
    region: String,
    items: Vec<String>,
    cents: u64,
    note: String,
}

pub async fn codec(trial: Trial) -> Result<()> {
    let (order, mut encoded) = (Order::new(1), Envelope::default());
    order.encode(&mut encoded)?;
    let plain: PlainOrder = serde_json::from_slice(&encoded.body)?;
    let (mut ours, mut theirs) = (Envelope::default(), Envelope::default());
    compare(
        &trial,
        "encode",
        || Ok(black_box(&order).encode(black_box(&mut ours))?),
        || {
            black_box(&mut theirs).body = serde_json::to_vec(black_box(&plain))?.into();
            Ok(())
        },
    )?;
    compare(
        &trial,
        "decode",
        || Ok(Order::decode(black_box(&encoded))?),
        || Ok(serde_json::from_slice::<PlainOrder>(black_box(&encoded.body))?),
    )
}

/// Times an unoptimised build of one crate, once its dependencies are built.
pub async fn build(trial: Trial) -> Result<()> {
    // Beside the program, so that later runs find the dependencies built.
    let package = std::env::current_exe()?.with_file_name("derive-build");
    fs::create_dir_all(package.join("src"))?;
    fs::write(package.join("Cargo.toml"), manifest())?;
    fs::write(package.join("Cargo.lock"), include_str!("../../Cargo.lock"))?;
    time_build(&package, String::new()).await?;

    let types = 0..trial.scaled(200);
    let by_serde = time_build(&package, types.clone().map(serde_type).collect()).await?;
    let derived = time_build(&package, types.map(message_type).collect()).await?;
    trial.record(Figure::time("serde", by_serde))?;
    trial.record(Figure::time("derived", derived).target(1.5, Baseline::Step("serde".into())))
}

/// The two alternate, so that a slow moment of the machine hits both.
fn compare<A, B>(
    trial: &Trial,
    step: &str,
    mut derived: impl FnMut() -> Result<A>,
    mut by_hand: impl FnMut() -> Result<B>,
) -> Result<()> {
    const TURNS: u64 = 20;
    let calls = trial.scaled(50_000);
    let mut ours = Timed { messages: TURNS * calls, time: Duration::ZERO };
    let mut theirs = ours;
    for _ in 0..TURNS {
        ours.time += time_calls(calls, &mut derived)?;
        theirs.time += time_calls(calls, &mut by_hand)?;
    }
    let baseline = format!("{step} by hand");
    trial.record(Figure::rate(&baseline, theirs))?;
    trial.record(Figure::rate(step, ours).target(0.9, Baseline::Step(baseline)))
}

fn time_calls<T>(calls: u64, mut call: impl FnMut() -> Result<T>) -> Result<Duration> {
    let started = Instant::now();
    for _ in 0..calls {
        black_box(call()?);
    }
    Ok(started.elapsed())
}

async fn time_build(package: &Path, source: String) -> Result<Duration> {
    fs::write(package.join("src/lib.rs"), source)?;
    let mut cargo = Command::new("cargo");
    cargo.args(["build", "--offline", "--quiet", "--target-dir", "target"]).current_dir(package);
    let started = Instant::now();
    let output = cargo.env("CARGO_INCREMENTAL", "0").kill_on_drop(true).output().await?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(started.elapsed())
}

fn manifest() -> String {
    let postrider = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("postrider");
    format!(
        r#"package = {{ name = "derive-build", edition = "2024" }}
        [workspace]
        [dependencies]
        postrider = {{ path = {postrider:?} }}
        serde = {{ version = "1", features = ["derive"] }}
        serde_json = "1"
        "#
    )
}

const FIELDS: &str =
    "id: u64, customer: String, items: Vec<String>, cents: u64, note: Option<String>";

// Both kinds are encoded and decoded, because generic code that nothing calls is not compiled.
fn serde_type(number: u64) -> String {
    format!(
        "#[derive(serde::Serialize, serde::Deserialize)] pub struct M{number} {{ {FIELDS} }}
        pub fn copy{number}(m: &M{number}) -> Option<M{number}> {{
            serde_json::from_slice(&serde_json::to_vec(m).ok()?).ok()
        }}\n"
    )
}

fn message_type(number: u64) -> String {
    format!(
        "#[derive(postrider::Message)] pub struct M{number} {{ {FIELDS} }}
        pub fn copy{number}(m: &M{number}, envelope: &mut postrider::Envelope)
        -> Option<M{number}> {{
            postrider::Message::encode(m, envelope).ok()?;
            postrider::Message::decode(envelope).ok()
        }}\n"
    )
}
