//! NodeODM tells of a failure with status 200 and an `error`. Clients lose the text of any other status.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use mesh_protocols::DataError;
use mesh_protocols::client::Refusal;
use serde_json::json;

use crate::daemon::http::HangUp;

pub type Handled<T> = Result<T, Failure>;

#[derive(Debug)]
pub struct Failure {
    pub text: String,
    kind: Kind,
}

#[derive(Debug, PartialEq)]
enum Kind {
    Plain,
    /// Sending the same upload again cannot help.
    Final,
    /// Of cancelling, removing or restarting.
    OfAction,
    Unsure,
}

impl Failure {
    pub fn for_good(text: impl Into<String>) -> Self {
        Self { text: text.into(), kind: Kind::Final }
    }

    /// WebODM fails a task on any error that it meets while polling, but calls again if the line drops.
    pub fn unsure(refusal: Refusal) -> Self {
        let kind = if matches!(refusal, Refusal::Unavailable(_)) { Kind::Unsure } else { Kind::Plain };
        Self { text: refusal.to_string(), kind }
    }

    pub fn of_action(self) -> Self {
        Self { kind: Kind::OfAction, ..self }
    }
}

macro_rules! plain_from {
    ($($cause:ty),*) => {
        $(impl From<$cause> for Failure {
            fn from(cause: $cause) -> Self {
                Self { text: cause.to_string(), kind: Kind::Plain }
            }
        })*
    };
}

plain_from!(&str, String, Refusal, DataError, tokio::task::JoinError);

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let body = match self.kind {
            Kind::Plain => json!({"error": self.text}),
            Kind::Final => json!({"error": self.text, "noRetry": true}),
            Kind::OfAction => json!({"error": self.text, "success": false}),
            Kind::Unsure => return Extension(HangUp).into_response(),
        };
        // The request's body may be unread.
        ([(header::CONNECTION, "close")], Json(body)).into_response()
    }
}
