//! Any URL is read or refused, and what stands where a password does is never shown.
#![no_main]

use postrider_core::Result;
use postrider_core::transport::Address;

const SECRET: &str = "\u{1f511}";

/// All of a URL that a transport may put in an error.
fn shown(url: &str) -> Result<String> {
    let mut address = Address::parse(url)?;
    let server = address.server(1)?;
    let options = (address.take_namespace()?, address.take::<u16>("heartbeat")?);
    address.take_tls(false)?;
    address.finish()?;
    Ok(format!("{address:?} {:?} {:?} {} {options:?}", server.user, server.hosts, server.path))
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = shown(text);
    let (_, _) = (postrider_syntax::time::duration(text), postrider_syntax::time::rate(text));
    let [user, before, after, rest] = Vec::from_iter(text.split('\n'))[..] else { return };
    // In any other place, the secret is no password.
    if text.to_lowercase().contains("%f0") || text.contains(SECRET) || user.contains(['?', '@']) {
        return;
    }
    let told = shown(&format!("x://{user}:{before}{SECRET}{after}@{rest}"));
    let told = told.unwrap_or_else(|error| error.to_string());
    assert!(!told.contains(SECRET), "{told}");
});
