//! Postrider's dashboard, as an axum [`Router`] to mount at any path.
//!
//! ```
//! use postrider_dashboard::{Access, Dashboard};
//!
//! # #[tokio::main] async fn main() -> postrider::Result<()> {
//! let bus = postrider::connect("memory://").await?;
//! let dashboard = Dashboard::new(&bus, Access::token("a long random secret")?);
//! let app: axum::Router = axum::Router::new().nest_service("/postrider", dashboard.router());
//! # Ok(()) }
//! ```

mod access;
mod actions;
mod assets;
mod failure;
mod views;

use std::sync::Arc;
use std::time::Duration;

use axum::routing::{get, post};
use axum::{Router, middleware};
use postrider::Bus;
use postrider::admin::Admin;

pub use self::access::Access;

/// How long a request waits for a server that is away. The page asks again by itself.
const PATIENCE: Duration = Duration::from_secs(3);

/// A dashboard that has not been mounted yet.
#[derive(Debug)]
#[must_use]
pub struct Dashboard {
    admin: Admin,
    transport: &'static str,
    access: Access,
    is_read_only: bool,
}

impl Dashboard {
    /// A dashboard for this bus. Whoever `access` lets in can read every message.
    pub fn new(bus: &Bus, access: Access) -> Self {
        let admin = bus.clone().publish_timeout(PATIENCE).admin();
        Self { admin, transport: bus.transport().capabilities().name, access, is_read_only: false }
    }

    /// Has it refuse every change.
    pub fn read_only(self) -> Self {
        Self { is_read_only: true, ..self }
    }

    /// The page, its assets and its API.
    pub fn router<S: Clone + Send + Sync + 'static>(self) -> Router<S> {
        let dashboard = Arc::new(self);
        let api = Router::new()
            .route("/api/overview", get(views::overview))
            .route("/api/queue", get(views::queue))
            .route("/api/bindings", get(views::bindings))
            .route("/api/groups", get(views::groups))
            .route("/api/messages", get(views::messages).post(views::redelivered))
            .route("/api/actions", post(actions::act))
            .route_layer(middleware::from_fn_with_state(dashboard.clone(), access::guard));
        api.merge(assets::router())
            .layer(middleware::map_response(assets::harden))
            .with_state(dashboard)
    }
}
