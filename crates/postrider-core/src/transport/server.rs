//! The parts of a URL that lead to a server on the network.

use std::fmt;
use std::net::Ipv6Addr;

use super::Address;
use crate::{Error, Result};

/// `user:password@host:port,host:port/path`, decoded. It has no `Debug`, for the password's sake.
#[derive(Clone)]
#[non_exhaustive]
pub struct Server {
    /// The user's name, if it is not empty.
    pub user: Option<String>,
    /// The password.
    pub password: Option<String>,
    /// At least one host. An empty one is `localhost`.
    pub hosts: Vec<Host>,
    /// What follows the first slash after the hosts.
    pub path: String,
}

/// A host name or an IP address, and a port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Host {
    /// The name or the address, with no brackets.
    pub name: String,
    /// The port.
    pub port: u16,
}

/// The contents of the PEM files that the options `ca_file`, `cert_file` and `key_file` name.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct TlsFiles {
    /// The authorities to trust, in place of the system's.
    pub authorities: Option<Vec<u8>>,
    /// The client's certificate chain, and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl Address {
    /// Reads the location as credentials, hosts and a path.
    pub fn server(&self, default_port: u16) -> Result<Server> {
        // The last `@` ends the credentials, so most punctuation in a password needs no encoding.
        let (credentials, rest) = self.location().rsplit_once('@').unwrap_or(("", self.location()));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (user, password) = match credentials.split_once(':') {
            Some((user, password)) => (user, Some(Self::decode(password)?)),
            None => (credentials, None),
        };
        Ok(Server {
            user: Some(Self::decode(user)?).filter(|user| !user.is_empty()),
            password,
            hosts: hosts
                .split(',')
                .map(|host| host_of(host, default_port))
                .collect::<Result<_>>()?,
            path: Self::decode(path)?,
        })
    }

    /// Takes the options for TLS, and reads their files. `None` unless the scheme `is_secure`.
    pub fn take_tls(&mut self, is_secure: bool) -> Result<Option<TlsFiles>> {
        let mut read = |option| {
            let Some(path) = self.take::<String>(option)? else { return Ok(None) };
            if !is_secure {
                let scheme = self.scheme();
                return Err(Error::invalid(format!(
                    "`{option}` needs TLS, which `{scheme}://` is not"
                )));
            }
            let refuse =
                |error| Error::invalid(format!("cannot read the `{option}` {path:?}: {error}"));
            std::fs::read(&path).map(Some).map_err(refuse)
        };
        let (authorities, chain, key) = (read("ca_file")?, read("cert_file")?, read("key_file")?);
        if chain.is_some() != key.is_some() {
            return Err(Error::invalid(
                "a client certificate needs both `cert_file` and `key_file`",
            ));
        }
        Ok(is_secure.then(|| TlsFiles { authorities, identity: chain.zip(key) }))
    }
}

fn host_of(text: &str, default_port: u16) -> Result<Host> {
    let text = text.trim();
    let (name, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        // What is not a port may be a password that lacks its `@host`, so it is not shown.
        Some((name, port)) => (name, port.parse().map_err(|_| {
            Error::invalid("the URL's port is not a number from 0 to 65535; write `user:password@host:port`")
        })?),
        None => (text, default_port),
    };
    let name = name.trim_start_matches('[').trim_end_matches(']');
    // Only an IPv6 address has more colons. This may be `user:password` and a host, with no `@`.
    if name.contains(':') && name.split('%').next().is_none_or(|ip| ip.parse::<Ipv6Addr>().is_err())
    {
        return Err(Error::invalid("the URL's host is invalid; write `user:password@host:port`"));
    }
    Ok(Host { name: if name.is_empty() { "localhost" } else { name }.into(), port })
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, port) = (self.name.escape_debug(), self.port);
        if self.name.contains(':') {
            write!(f, "[{name}]:{port}")
        } else {
            write!(f, "{name}:{port}")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_hosts_and_path_are_told_apart() {
        let server = Address::parse("x://us%65r:p@ss/w#rd%3F@one,[::1]:7,[::2]/%2Fa").unwrap();
        let server = server.server(5).unwrap();
        assert_eq!(
            (server.user.unwrap(), server.password.unwrap()),
            ("user".into(), "p@ss/w#rd?".into())
        );
        let hosts: Vec<_> = server.hosts.iter().map(Host::to_string).collect();
        assert_eq!((hosts.join(" "), server.path), ("one:5 [::1]:7 [::2]:5".into(), "/a".into()));
    }

    #[test]
    fn a_password_with_no_host_is_not_shown() {
        for url in ["x://user:hunter2", "x://user:hunter2host:5", "x://user:hunter2[::1]"] {
            let error = Address::parse(url).unwrap().server(5).err().unwrap();
            assert!(!error.to_string().contains("hunter2"));
        }
    }
}
