//! The part of the API that only reads.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use postrider::admin::{
    Admin, BindingInfo, DeadLetters, Groups, Listing, MessageInfo, MessageState, QueueInfo,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Dashboard;
use crate::failure::Failure;

const PAGE: usize = 25;

/// A larger body is cut, and cannot be edited here.
const BODY_BYTES: usize = 256 << 10;

/// Grouping reads each letter, so the page does it for this many at most.
const GROUPED: u64 = 10_000;

type Answer<T> = Result<Json<T>, Failure>;

/// Some of a queue's dead letters, as the page names them.
#[derive(Deserialize)]
pub struct Selection {
    pub queue: String,
    keys: Option<Vec<String>>,
    group: Option<String>,
    search: Option<String>,
}

impl Selection {
    pub fn of(&self, admin: &Admin) -> DeadLetters {
        let mut letters = admin.dead(&self.queue);
        if let Some(keys) = &self.keys {
            letters = letters.with_keys(keys);
        }
        if let Some(group) = &self.group {
            letters = letters.in_group(group);
        }
        self.search.iter().fold(letters, |letters, text| letters.containing(text))
    }
}

#[derive(Deserialize)]
pub struct Paging {
    state: MessageState,
    #[serde(default)]
    page: usize,
}

#[derive(Serialize)]
struct Shown {
    #[serde(flatten)]
    message: MessageInfo,
    bytes: usize,
    is_cut: bool,
}

pub async fn overview(State(dashboard): State<Arc<Dashboard>>) -> Answer<Value> {
    let overview = dashboard.admin.overview().await?;
    Ok(Json(json!({
        "transport": dashboard.transport,
        "read_only": dashboard.is_read_only,
        "queues": overview.queues,
        "workers": overview.workers,
    })))
}

pub async fn queue(
    State(dashboard): State<Arc<Dashboard>>,
    Query(of): Query<Selection>,
) -> Answer<QueueInfo> {
    Ok(Json(dashboard.admin.queue(&of.queue).await?))
}

pub async fn bindings(State(dashboard): State<Arc<Dashboard>>) -> Answer<Listing<BindingInfo>> {
    Ok(Json(dashboard.admin.bindings().await?))
}

pub async fn groups(
    State(dashboard): State<Arc<Dashboard>>,
    Query(of): Query<Selection>,
) -> Answer<Groups> {
    Ok(Json(of.of(&dashboard.admin).among_oldest(GROUPED).groups().await?))
}

pub async fn messages(
    State(dashboard): State<Arc<Dashboard>>,
    Query(of): Query<Selection>,
    Query(paging): Query<Paging>,
) -> Answer<Value> {
    page(&dashboard.admin, &of, paging).await
}

/// This changes the messages' counts of deliveries, so it takes a body that no link or form can send.
pub async fn redelivered(
    State(dashboard): State<Arc<Dashboard>>,
    Query(of): Query<Selection>,
    Json(paging): Json<Paging>,
) -> Answer<Value> {
    if dashboard.is_read_only {
        return Err(Failure::read_only());
    }
    page(&dashboard.admin.clone().allow_redelivery(), &of, paging).await
}

async fn page(admin: &Admin, of: &Selection, Paging { state, page }: Paging) -> Answer<Value> {
    let skip = page.saturating_mul(PAGE);
    let found = match state {
        MessageState::Dead => of.of(admin).page(skip, PAGE + 1).await?,
        _ => admin.browse(&of.queue, state, skip, PAGE + 1).await?,
    };
    let shown = found.iter().take(PAGE).map(|envelope| {
        let (mut message, mut is_cut) = (admin.describe(envelope), false);
        for text in [&mut message.body, &mut message.body_base64, &mut message.decoded]
            .into_iter()
            .flatten()
        {
            is_cut |= text.len() > BODY_BYTES;
            text.truncate(text.floor_char_boundary(BODY_BYTES));
        }
        Shown { message, bytes: envelope.body.len(), is_cut }
    });
    Ok(Json(json!({ "messages": shown.collect::<Vec<_>>(), "has_more": found.len() > PAGE })))
}
