//! Who may use the API. The page and its assets hold no data, so anyone may load those.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::middleware::Next;
use axum::response::Response;
use postrider::{Error, Result};

use crate::Dashboard;
use crate::failure::Failure;

const SHORTEST_TOKEN: usize = 16;

/// Who may use a dashboard. In each case, a request from another site's page is refused.
#[derive(Clone)]
pub struct Access(Rule);

#[derive(Clone)]
enum Rule {
    Loopback,
    Token(String),
    Hosts(Vec<String>),
}

impl Access {
    /// Anyone on this machine, at `localhost` or a loopback address. Serve the app with
    /// `into_make_service_with_connect_info::<SocketAddr>()`, so that the peer is known. Behind a
    /// proxy on the same machine every peer is local, so choose something else there.
    pub fn loopback() -> Self {
        Self(Rule::Loopback)
    }

    /// Whoever has this token, which the page asks for. It needs 16 or more characters of visible
    /// ASCII or spaces, and is only as secret as the connection is.
    pub fn token(token: &str) -> Result<Self> {
        let token =
            token.trim_matches(|letter: char| letter.is_whitespace() || letter == '\u{feff}');
        if token.len() < SHORTEST_TOKEN || !token.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        {
            return Err(Error::invalid(format!(
                "a dashboard's token needs {SHORTEST_TOKEN} or more characters, all of them printable ASCII"
            )));
        }
        Ok(Self(Rule::Token(token.into())))
    }

    /// Whoever your own middleware or proxy lets through, at one of these host names.
    pub fn checked_elsewhere(hosts: impl IntoIterator<Item: Into<String>>) -> Self {
        Self(Rule::Hosts(hosts.into_iter().map(Into::into).collect()))
    }

    fn check(&self, request: &Request) -> Result<(), Failure> {
        let header = |name: &str| {
            request.headers().get(name).map(|value| value.to_str().unwrap_or_default())
        };
        let refuse = |cause: &str| Err(Failure(StatusCode::FORBIDDEN, cause.into()));
        let host = header(HOST.as_str())
            .or(request.uri().authority().map(Authority::as_str))
            .unwrap_or_default();
        // A proxy may have changed the host, so the browser's own word counts first.
        let is_foreign = match header("sec-fetch-site") {
            Some(site) => !matches!(site, "same-origin" | "none"),
            None => header(ORIGIN.as_str()).is_some_and(|origin| {
                !origin
                    .split_once("://")
                    .is_some_and(|(_, origin)| origin.eq_ignore_ascii_case(host))
            }),
        };
        if is_foreign {
            return refuse("the request comes from another site");
        }
        let name = host
            .parse::<Authority>()
            .map(|authority| authority.host().to_ascii_lowercase())
            .unwrap_or_default();
        match &self.0 {
            Rule::Token(token) => {
                let given =
                    header(AUTHORIZATION.as_str()).and_then(|value| value.strip_prefix("Bearer "));
                if constant_time_eq::constant_time_eq(
                    given.unwrap_or_default().as_bytes(),
                    token.as_bytes(),
                ) {
                    return Ok(());
                }
                Err(Failure(StatusCode::UNAUTHORIZED, "the token is missing or wrong".into()))
            }
            Rule::Hosts(hosts)
                if hosts.iter().any(|known| {
                    known.eq_ignore_ascii_case(&name) || known.eq_ignore_ascii_case(host)
                }) =>
            {
                Ok(())
            }
            Rule::Hosts(_) => refuse("the dashboard is not set up for this host name"),
            Rule::Loopback => {
                let Some(ConnectInfo(peer)) = request.extensions().get::<ConnectInfo<SocketAddr>>()
                else {
                    return refuse(
                        "`Access::loopback` needs the app to be served with `into_make_service_with_connect_info::<SocketAddr>()`",
                    );
                };
                let is_local = |address: IpAddr| address.to_canonical().is_loopback();
                // Another site can point a name of its own at this machine.
                let has_local_name = name == "localhost"
                    || name.trim_matches(['[', ']']).parse().is_ok_and(is_local);
                let is_forwarded = ["forwarded", "x-forwarded-for", "x-real-ip"]
                    .into_iter()
                    .any(|name| header(name).is_some());
                match is_local(peer.ip()) && has_local_name && !is_forwarded {
                    true => Ok(()),
                    false => refuse(
                        "this dashboard answers only its own machine, at localhost or a loopback address",
                    ),
                }
            }
        }
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Rule::Loopback => f.write_str("Loopback"),
            Rule::Token(_) => f.write_str("Token"),
            Rule::Hosts(hosts) => f.debug_tuple("CheckedElsewhere").field(hosts).finish(),
        }
    }
}

pub async fn guard(
    State(dashboard): State<Arc<Dashboard>>,
    request: Request,
    next: Next,
) -> Result<Response, Failure> {
    dashboard.access.check(&request)?;
    Ok(next.run(request).await)
}
