use std::path::Path;

use config::{ConfigError, Environment, File, FileFormat};
use postrider_core::{Error, Result};

use super::Config;

const PREFIX: &str = "POSTRIDER";

impl Config {
    /// Reads a TOML file, and then the `POSTRIDER_*` variables over it.
    ///
    /// A variable is a key in capitals, with `__` between its parts: `POSTRIDER_URL`,
    /// `POSTRIDER_RETRY__ATTEMPTS`, `POSTRIDER_QUEUES__EMAILS__CONCURRENCY`.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let refuse =
            |cause| Error::invalid(format!("cannot use the configuration in {path:?}: {cause}"));
        let toml = std::fs::read_to_string(path).map_err(|error| refuse(error.to_string()))?;
        read(&toml, None).map_err(refuse)?;
        with_variables(&toml)
    }

    /// Reads the `POSTRIDER_*` variables alone.
    pub fn from_env() -> Result<Self> {
        with_variables("")
    }
}

fn with_variables(toml: &str) -> Result<Config> {
    let variables =
        Environment::with_prefix(PREFIX).prefix_separator("_").separator("__").ignore_empty(true);
    read(toml, Some(variables))
        .map_err(|cause| Error::invalid(format!("cannot use the {PREFIX}_* variables: {cause}")))
}

fn read(toml: &str, variables: Option<Environment>) -> Result<Config, String> {
    let sources = config::Config::builder().add_source(File::from_str(toml, FileFormat::Toml));
    let merged = sources.add_source(Vec::from_iter(variables)).build();
    merged.and_then(config::Config::try_deserialize).map_err(|error| match error {
        // The parser quotes the line at fault, which may hold a password.
        ConfigError::FileParse { cause, .. } => {
            let is_quote = |line: &str| {
                line.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit()).starts_with('|')
            };
            cause.to_string().lines().filter(|line| !is_quote(line)).collect::<Vec<_>>().join(": ")
        }
        other => other.to_string(),
    })
}
