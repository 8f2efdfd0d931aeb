//! Times Postrider through its public API, at its default options.

mod filtered;
mod headline;
mod order;
mod probe_amqp;
mod probe_redis;
mod report;

use std::process::{Command, ExitCode};

use postrider::BoxError;

const USAGE: &str = "usage: postrider-bench headline URL [RUNS]
       postrider-bench backlog|filter URL [MESSAGES]";

#[tokio::main]
async fn main() -> Result<ExitCode, BoxError> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    let number = |default| arguments.get(2).map_or(Ok(default), |text| text.parse::<usize>());
    match arguments[..] {
        ["headline", url, ..] => {
            let (mut runs, mut probes) = (Vec::new(), Vec::new());
            for _ in 0..number(3)? {
                runs.push(headline::run(&private(url)).await?);
                if url.starts_with("amqp:") {
                    probes.push(probe_amqp::run(url).await?);
                } else if url.starts_with("redis:") {
                    probes.push(probe_redis::run(url).await?);
                }
            }
            report::print(&[("postrider", runs), ("probe", probes)]);
        }
        // The worker is a process of its own, so that its peak memory is its own too.
        ["backlog", url, ..] => {
            let (url, messages) = (private(url), number(1_000_000)?);
            headline::batch(&postrider::connect(&url).await?, messages).await?;
            let mut worker = Command::new(std::env::current_exe()?);
            if !worker.args(["drain", &url, &messages.to_string()]).status()?.success() {
                return Ok(ExitCode::FAILURE);
            }
        }
        ["filter", url, ..] => {
            let rate =
                filtered::run(&postrider::connect(private(url)).await?, number(1_000_000)?).await?;
            println!("filtered drain {rate:.0} a second");
        }
        ["drain", url, _] => {
            let rate = headline::drain(&postrider::connect(url).await?, number(0)?).await?;
            println!("drain {rate:.0} a second, peak memory {}", report::peak_memory()?);
        }
        _ => {
            eprintln!("{USAGE}");
            return Ok(ExitCode::FAILURE);
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The URL with a namespace that nothing else uses.
fn private(url: &str) -> String {
    let separator = if url.contains('?') { '&' } else { '?' };
    format!("{url}{separator}namespace=b{:x}", postrider::Uuid::now_v7().as_u128() as u32)
}
