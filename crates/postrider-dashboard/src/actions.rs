//! The part of the API that changes things.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use postrider::admin::{Admin, Edit, MessageState};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Dashboard;
use crate::failure::Failure;
use crate::views::Selection;

#[derive(Deserialize)]
pub struct Order {
    #[serde(flatten)]
    selection: Selection,
    #[serde(flatten)]
    action: Action,
}

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
enum Action {
    Replay {
        #[serde(default)]
        edit: Edit,
    },
    Delete,
    Purge {
        state: MessageState,
    },
    Pause,
    Resume,
    Unbind {
        exchange: String,
        pattern: String,
    },
}

pub async fn act(
    State(dashboard): State<Arc<Dashboard>>,
    Json(order): Json<Order>,
) -> Result<Json<Value>, Failure> {
    if dashboard.is_read_only {
        return Err(Failure::read_only());
    }
    // In a task of its own, it goes on to its end if the tab is closed.
    let done = tokio::spawn(order.carry_out(dashboard.admin.clone())).await;
    let count =
        done.map_err(|error| Failure(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))??;
    Ok(Json(json!({ "count": count })))
}

impl Order {
    /// Returns how many messages it has touched.
    async fn carry_out(self, admin: Admin) -> postrider::Result<u64> {
        let (letters, queue) = (self.selection.of(&admin), &self.selection.queue);
        match self.action {
            Action::Replay { edit } => letters.replay_edited(|letter| edit.apply(letter)).await,
            Action::Delete => letters.delete().await,
            Action::Purge { state } => admin.purge(queue, state).await,
            Action::Pause => admin.pause(queue).await.map(|()| 0),
            Action::Resume => admin.resume(queue).await.map(|()| 0),
            Action::Unbind { exchange, pattern } => {
                admin.unbind(queue, &exchange, &pattern).await.map(|()| 0)
            }
        }
    }
}
