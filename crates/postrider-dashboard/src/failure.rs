use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use postrider::ErrorKind;

/// An answer that the page shows as an error.
pub struct Failure(pub StatusCode, pub String);

impl From<postrider::Error> for Failure {
    fn from(error: postrider::Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Invalid | ErrorKind::TooLarge => StatusCode::BAD_REQUEST,
            ErrorKind::Unsupported => StatusCode::NOT_IMPLEMENTED,
            _ => StatusCode::BAD_GATEWAY,
        };
        Self(status, error.to_string())
    }
}

impl Failure {
    pub fn read_only() -> Self {
        Self(StatusCode::FORBIDDEN, "this dashboard is read-only".into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({ "error": self.1 }))).into_response()
    }
}
